// The loss of connectionist temporal classification. ATen reduces it, and brings lengths to the host.
#include <ATen/ops/_ctc_loss_backward_native.h>
#include <ATen/ops/_ctc_loss_native.h>

#include "kernels/loss/ctc.h"
#include "ops/support/indexing.h"
#include "ops/support/shapes.h"

namespace torch_vk::ops {
namespace {

using at::Tensor;
using c10::IntArrayRef;

constexpr const char* kName = "ctc_loss";

void check_lengths(const char* argument, IntArrayRef lengths, int64_t samples, int64_t most) {
  TORCH_CHECK(std::ssize(lengths) == samples, kName, ": ", argument, " must be of size batch_size, which is ", samples,
              ", but has ", lengths.size(), " elements");
  for (const int64_t length : lengths) {
    TORCH_CHECK(length >= 0, kName, ": Expected ", argument, " to have value at least 0, but got value ", length);
    TORCH_CHECK(length <= most, kName, ": Expected ", argument, " to have value at most ", most, ", but got value ",
                length);
  }
}

kernels::Ctc checked(const Tensor& log_probs, const Tensor& targets, IntArrayRef input_lengths,
                     IntArrayRef target_lengths, int64_t blank) {
  check_same_device(kName, {&log_probs, &targets});
  TORCH_CHECK_NOT_IMPLEMENTED(log_probs.scalar_type() == at::kFloat || log_probs.scalar_type() == at::kDouble,
                              "\"ctc_loss\" not implemented for '", log_probs.scalar_type(), "'. Convert to float32.");
  check_index_dtype(kName, targets);
  TORCH_CHECK(log_probs.dim() == 3 && log_probs.numel() > 0, kName,
              ": log_probs tensor must not be empty, and must be [steps, batch, classes], but has shape ",
              log_probs.sizes());
  TORCH_CHECK(targets.dim() == 1 || targets.dim() == 2, kName, ": targets must be 1-D or 2-D, but has shape ",
              targets.sizes());
  TORCH_CHECK(blank >= 0 && blank < log_probs.size(2), kName, ": blank must be in label range, but got ", blank,
              " for ", log_probs.size(2), " classes");
  const int64_t samples = log_probs.size(1);
  check_lengths("input_lengths", input_lengths, samples, log_probs.size(0));
  check_lengths("target_lengths", target_lengths, samples, targets.size(-1));
  const int64_t expected = targets.dim() == 1 ? c10::sum_integers(target_lengths) : samples;
  TORCH_CHECK(targets.size(0) == expected, kName, ": Expected targets to have size ", expected,
              " at dimension 0, but got shape ", targets.sizes());
  return {log_probs, targets, input_lengths, target_lengths, blank};
}

std::tuple<Tensor, Tensor> forward(const Tensor& log_probs, const Tensor& targets, IntArrayRef input_lengths,
                                   IntArrayRef target_lengths, int64_t blank, bool /*zero_infinity*/) {
  return checked(log_probs, targets, input_lengths, target_lengths, blank).forward();
}

Tensor backward(const Tensor& grad, const Tensor& log_probs, const Tensor& targets, IntArrayRef input_lengths,
                IntArrayRef target_lengths, const Tensor& losses, const Tensor& log_alpha, int64_t blank,
                bool zero_infinity) {
  const kernels::Ctc ctc = checked(log_probs, targets, input_lengths, target_lengths, blank);
  const c10::ScalarType dtype = log_probs.scalar_type();
  check_operand(kName, "a gradient", grad, {log_probs.size(1)}, dtype);
  check_operand(kName, "neg_log_likelihood", losses, {log_probs.size(1)}, dtype);
  check_operand(kName, "log_alpha", log_alpha, ctc.alpha_sizes(), dtype);
  return ctc.backward(grad, losses, log_alpha, zero_infinity);
}

}  // namespace

TORCH_LIBRARY_IMPL(aten, PrivateUse1, m) {
  m.impl("_ctc_loss", forward);
  m.impl("_ctc_loss_backward", backward);
  m.impl("_ctc_loss.Tensor", at::native::ctc_loss_tensor);
  m.impl("_ctc_loss_backward.Tensor", at::native::ctc_loss_backward_tensor);
}

}  // namespace torch_vk::ops
