// Softmax and its logarithm.
#include <ATen/ops/_log_softmax_backward_data_meta.h>
#include <ATen/ops/_log_softmax_meta.h>
#include <ATen/ops/_softmax_backward_data_meta.h>
#include <ATen/ops/_softmax_meta.h>

#include "backend/tensor.h"
#include "kernels/rowwise.h"
#include "ops/structured.h"

namespace torch_vk {
namespace {

using at::Tensor;

void softmax(const Tensor& self, int64_t dim, bool /*half_to_float*/, const Tensor& out) {
  static const Rowwise kernel("softmax", "rowwise_softmax.glsl", "SOFTMAX");
  kernel({.rows = Rows::along(self.sizes(), dim), .x = self, .out = out});
}

void log_softmax(const Tensor& self, int64_t dim, bool /*half_to_float*/, const Tensor& out) {
  static const Rowwise kernel("log_softmax", "rowwise_softmax.glsl", "LOG_SOFTMAX");
  kernel({.rows = Rows::along(self.sizes(), dim), .x = self, .out = out});
}

// A row that is masked throughout gives zeros instead of NaN.
Tensor safe_softmax(const Tensor& self, int64_t dim, std::optional<at::ScalarType> dtype) {
  static const Rowwise kernel("_safe_softmax", "rowwise_softmax.glsl", "SAFE_SOFTMAX");
  const Tensor input = dtype ? self.to(*dtype) : self;
  Tensor out = empty(input.sizes(), input.options());
  kernel({.rows = Rows::along(input.sizes(), dim), .x = input, .out = out});
  return out;
}

void backward(const Rowwise& kernel, const Tensor& grad, const Tensor& output, int64_t dim, const Tensor& out) {
  TORCH_CHECK(grad.sizes() == output.sizes(), "softmax backward: the gradient's shape ", grad.sizes(),
              " differs from the output's shape ", output.sizes());
  kernel({.rows = Rows::along(grad.sizes(), dim), .x = grad, .y = output, .out = out});
}

void softmax_backward(const Tensor& grad, const Tensor& output, int64_t dim, at::ScalarType /*input_dtype*/,
                      const Tensor& out) {
  static const Rowwise kernel("softmax_backward", "rowwise_softmax_backward.glsl", "SOFTMAX", /*reduces_y=*/true);
  backward(kernel, grad, output, dim, out);
}

void log_softmax_backward(const Tensor& grad, const Tensor& output, int64_t dim, at::ScalarType /*input_dtype*/,
                          const Tensor& out) {
  static const Rowwise kernel("log_softmax_backward", "rowwise_softmax_backward.glsl", "LOG_SOFTMAX");
  backward(kernel, grad, output, dim, out);
}

}  // namespace

TORCH_LIBRARY_IMPL(aten, PrivateUse1, m) {
  structured<at::meta::structured__softmax>(m, "_softmax", "_softmax.out", softmax);
  structured<at::meta::structured__log_softmax>(m, "_log_softmax", "_log_softmax.out", log_softmax);
  structured<at::meta::structured__softmax_backward_data>(m, "_softmax_backward_data", "_softmax_backward_data.out",
                                                          softmax_backward);
  structured<at::meta::structured__log_softmax_backward_data>(m, "_log_softmax_backward_data",
                                                              "_log_softmax_backward_data.out", log_softmax_backward);
  m.impl("_safe_softmax", safe_softmax);
}

}  // namespace torch_vk
