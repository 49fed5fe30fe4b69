// Connectionist temporal classification (Graves et al., 2006): sums over all alignments of labels with time steps.
#pragma once

#include <ATen/core/Tensor.h>

#include <vector>

#include "kernels/launch/launch.h"

namespace torch_vk::kernels {

class Ctc {
 public:
  // `log_probs` is [steps, samples, classes]. `targets` has a row for each sample, or all of them end to end.
  // The lengths must fit these. A label out of range raises IndexError at the next synchronization.
  Ctc(const at::Tensor& log_probs, const at::Tensor& targets, c10::IntArrayRef input_lengths,
      c10::IntArrayRef target_lengths, int64_t blank);

  // [samples, steps, states], where the states are the labels and the blanks around them.
  at::DimVector alpha_sizes() const;

  // Each sample's negative log-likelihood, and the logarithms of the forward variables.
  std::tuple<at::Tensor, at::Tensor> forward() const;

  // As on the CPU, this is the gradient of the logits that `log_probs` is the `log_softmax` of.
  at::Tensor backward(const at::Tensor& grad, const at::Tensor& losses, const at::Tensor& log_alpha,
                      bool zero_infinity) const;

 private:
  enum class Mode : uint8_t;
  struct Arguments;
  struct Sample {
    uint32_t steps;
    uint32_t labels;
    uint32_t first_target;
  };

  at::Tensor walk(Mode mode, const at::Tensor& losses) const;
  void run(Launch& launch, Mode mode, int64_t groups, Arguments arguments) const;

  at::Tensor log_probs_;
  at::Tensor labels_;  // [samples, longest], in range, and padded with the number of classes.
  std::vector<Sample> samples_;
  int64_t blank_;
};

}  // namespace torch_vk::kernels
