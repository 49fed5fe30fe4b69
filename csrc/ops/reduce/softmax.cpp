// Softmax and its logarithm.
#include <ATen/ops/_log_softmax_backward_data_meta.h>
#include <ATen/ops/_log_softmax_meta.h>
#include <ATen/ops/_softmax_backward_data_meta.h>
#include <ATen/ops/_softmax_meta.h>

#include "backend/tensor.h"
#include "kernels/reduce/rowwise.h"
#include "ops/support/structured.h"

namespace torch_vk::ops {
namespace {

using at::Tensor;
using kernels::Rows;
using kernels::Rowwise;

void softmax(const Tensor& self, int64_t dim, bool /*half_to_float*/, const Tensor& out) {
  static const Rowwise kernel("softmax", "reduce/rowwise_softmax.glsl", "SOFTMAX");
  kernel({.rows = Rows::along(self.sizes(), dim), .x = self, .out = out});
}

void log_softmax(const Tensor& self, int64_t dim, bool /*half_to_float*/, const Tensor& out) {
  static const Rowwise kernel("log_softmax", "reduce/rowwise_softmax.glsl", "LOG_SOFTMAX");
  kernel({.rows = Rows::along(self.sizes(), dim), .x = self, .out = out});
}

// A row that is masked throughout gives zeros instead of NaN.
Tensor safe_softmax(const Tensor& self, int64_t dim, std::optional<at::ScalarType> dtype) {
  static const Rowwise kernel("_safe_softmax", "reduce/rowwise_softmax.glsl", "SAFE_SOFTMAX");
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
  static const Rowwise kernel("softmax_backward", "reduce/rowwise_softmax_backward.glsl", "SOFTMAX",
                              /*reduces_y=*/true);
  backward(kernel, grad, output, dim, out);
}

void log_softmax_backward(const Tensor& grad, const Tensor& output, int64_t dim, at::ScalarType /*input_dtype*/,
                          const Tensor& out) {
  static const Rowwise kernel("log_softmax_backward", "reduce/rowwise_softmax_backward.glsl", "LOG_SOFTMAX");
  backward(kernel, grad, output, dim, out);
}

// `mask_type` 1 says that the mask is [batch, key], beside scores [batch, head, query, key]. Any other broadcasts.
Tensor masked_softmax(const Tensor& self, const Tensor& mask, std::optional<int64_t> dim,
                      std::optional<int64_t> mask_type) {
  TORCH_CHECK(mask_type >= 0 && mask_type <= 2,
              "Mask Type should be 0 (src_mask), 1 (src_key_padding_mask), or 2 (default_mask)");
  const bool pads_keys = mask_type == 1 && mask.dim() == 2 && self.dim() == 4;
  const Tensor hidden = (pads_keys ? mask.unsqueeze(1).unsqueeze(1) : mask).expand_as(self);
  return self.masked_fill(hidden, -INFINITY).softmax(dim.value_or(-1));
}

Tensor masked_softmax_backward(const Tensor& grad, const Tensor& output, const Tensor& mask,
                               std::optional<int64_t> dim) {
  TORCH_CHECK(grad.sizes() == mask.sizes(), "Output tensor and grad tensor must have the same shape as the mask");
  Tensor out = empty(grad.sizes(), grad.options());
  softmax_backward(grad.masked_fill(mask, 0), output.masked_fill(mask, 0), dim.value_or(-1), grad.scalar_type(), out);
  return out;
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
  m.impl("_masked_softmax", masked_softmax);
  m.impl("_masked_softmax_backward", masked_softmax_backward);
}

}  // namespace torch_vk::ops
