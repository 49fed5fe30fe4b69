#include "kernels/search.h"

#include "backend/tensor.h"
#include "kernels/copy.h"
#include "kernels/launch.h"
#include "kernels/layout.h"

namespace torch_vk::kernels {
namespace {

struct Arguments {
  Address sequences;
  Address numbers;
  Address results;
  uint32_t count;
  uint32_t sequence_length;
  Divisor numbers_per_sequence;
};

}  // namespace

void search(Search mode, const at::Tensor& sequences, const at::Tensor& numbers, const at::Tensor& results) {
  static const Kernel kernel("search", "search.glsl");
  check_dtype("searchsorted", numbers.scalar_type(), kReals);
  if (numbers.numel() == 0) return;
  const at::Tensor dense_sequences = sequences.contiguous();
  const at::Tensor dense_numbers = numbers.contiguous();
  const bool in_place = results.is_contiguous() && !results.is_alias_of(sequences) && !results.is_alias_of(numbers);
  const at::Tensor dense_results = in_place ? results : empty(results.sizes(), results.options());

  Launch launch(numbers.device());
  launch(kernel,
         {.threads = launch.threads(),
          .defines = {{"Data", numbers.scalar_type()}, {"Result", results.scalar_type()}, {"MODE", mode}}},
         {ceil_div(numbers.numel(), launch.threads())},
         Arguments{.sequences = launch.read(dense_sequences),
                   .numbers = launch.read(dense_numbers),
                   .results = launch.write(dense_results),
                   .count = to_uint(numbers.numel()),
                   .sequence_length = to_uint(sequences.size(-1)),
                   .numbers_per_sequence = Divisor(sequences.dim() == 1 ? numbers.numel() : numbers.size(-1))});
  if (!in_place) copy(results, dense_results);
}

}  // namespace torch_vk::kernels
