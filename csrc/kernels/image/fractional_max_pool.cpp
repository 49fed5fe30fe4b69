#include "kernels/image/fractional_max_pool.h"

#include "kernels/copy/copy.h"
#include "kernels/launch/layout.h"

namespace torch_vk::kernels {
namespace {

// Divided in the tensor's precision, as the CPU does, so that windows start at the same pixels.
c10::Scalar mean_step(int64_t room, int64_t windows, c10::ScalarType dtype) {
  if (windows <= 1) return 0;
  if (dtype == at::kDouble) return static_cast<double>(room) / static_cast<double>(windows - 1);
  return static_cast<float>(room) / static_cast<float>(windows - 1);
}

}  // namespace

void fractional_max_pool(const at::Tensor& output, const at::Tensor& indices, const at::Tensor& input,
                         const at::Tensor& samples, c10::IntArrayRef window) {
  static const Kernel kernel("fractional_max_pool", "image/fractional_max_pool.glsl");
  check_dtype(kernel.name(), input.scalar_type(), kFloats);
  if (output.numel() == 0) return;
  if (!output.is_contiguous() || !indices.is_contiguous()) {
    const at::Tensor dense_output = output.contiguous(), dense_indices = indices.contiguous();
    fractional_max_pool(dense_output, dense_indices, input, samples, window);
    copy(output, dense_output);
    return copy(indices, dense_indices);
  }
  const at::Tensor planes = input.contiguous(), shifts = samples.contiguous();
  const int64_t dims = std::ssize(window);

  Launch launch(input.device());
  ArgumentPack arguments;
  arguments.add(std::array{launch.read(planes), launch.read(shifts), launch.write(output), launch.write(indices)});
  arguments.add(launch.bounds("fractional_max_pool"));
  arguments.add(
      std::array{to_uint(output.numel()), to_uint(c10::multiply_integers(input.sizes().slice(input.dim() - dims)))});
  for (int64_t axis = 1; axis <= dims; ++axis) {
    const int64_t size = input.size(-axis), length = window[dims - axis];
    arguments.add_value(mean_step(size - length, output.size(-axis), input.scalar_type()), input.scalar_type());
    arguments.add(Divisor(output.size(-axis)));
    // ATen lists an image's samples width first, and a volume's width last.
    arguments.add(std::array{to_uint(size), to_uint(length), to_uint(dims == 2 ? axis - 1 : dims - axis)});
  }
  launch(
      kernel,
      {.threads = launch.threads(), .defines = {{"Data", input.scalar_type()}, {"Index", at::kLong}, {"DIMS", dims}}},
      {ceil_div(output.numel(), launch.threads())}, arguments);
}

}  // namespace torch_vk::kernels
