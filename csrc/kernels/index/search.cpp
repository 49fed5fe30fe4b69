#include "kernels/index/search.h"

#include "backend/tensor.h"
#include "kernels/copy/copy.h"
#include "kernels/launch/launch.h"
#include "kernels/launch/offsets.h"

namespace torch_vk::kernels {

void search(Search mode, const at::Tensor& sequences, const at::Tensor& numbers, const at::Tensor& results) {
  static const Kernel kernel("search", "index/search.glsl");
  check_dtype("searchsorted", numbers.scalar_type(), kReals);
  if (numbers.numel() == 0) return;
  const at::Tensor dense_sequences = sequences.contiguous();
  const at::Tensor dense_numbers = numbers.contiguous();
  const bool in_place = results.is_contiguous();
  const at::Tensor dense_results = in_place ? results : empty(results.sizes(), results.options());

  Launch launch(numbers.device());
  const Offsets offsets(std::max(numbers.numel(), sequences.size(-1)));
  ArgumentPack arguments;
  arguments.add(std::array{launch.read(dense_sequences), launch.read(dense_numbers), launch.write(dense_results)});
  offsets.add(arguments, {numbers.numel(), sequences.size(-1)});
  offsets.add_divisors(arguments, sequences.dim() == 1 ? numbers.numel() : numbers.size(-1));
  launch(kernel,
         {.threads = launch.threads(),
          .defines =
              {{"Data", numbers.scalar_type()}, {"Result", results.scalar_type()}, {"MODE", mode}, offsets.define()}},
         {ceil_div(numbers.numel(), launch.threads())}, arguments);
  if (!in_place) copy(results, dense_results);
}

}  // namespace torch_vk::kernels
