// Normalizes by channel, for batch and group norm: statistics from the reduce kernel, then one affine map.
#pragma once

#include <ATen/core/Tensor.h>

#include <optional>

namespace torch_vk::kernels {

// A dense tensor as [samples, channels, pixels], and which of its elements share statistics.
struct Channels {
  // `input` is contiguous or channels-last. With `groups`, each sample has that many statistics, each for neighbouring
  // channels. Without, each channel has one, for all the samples.
  explicit Channels(const at::Tensor& input, std::optional<int64_t> groups = std::nullopt);

  // How many elements share one statistic.
  int64_t population() const { return (per_sample ? group_size : samples) * pixels; }

  int64_t samples;
  int64_t channels;
  int64_t pixels;
  bool last;  // Whether neighbouring elements differ in their channel.
  bool per_sample;
  int64_t group_size;
};

// Statistics and parameters may have any floating dtype and strides, and may be undefined.
struct Statistics {
  at::Tensor mean;
  at::Tensor rstd;      // 1 / sqrt(variance + eps), which is computed if this is undefined.
  at::Tensor variance;  // Biased.
  double eps = 0;
};

struct RunningStatistics {
  at::Tensor mean;
  at::Tensor variance;  // Unbiased.
  double momentum = 0;
};

struct NormGradients {
  at::Tensor input;
  at::Tensor weight;
  at::Tensor bias;
};

// All the full-sized tensors of one call have the same strides.
// Fills `statistics`, and moves `running` towards them.
void measure_channels(const Channels& shape, const at::Tensor& input, const Statistics& statistics,
                      const RunningStatistics& running = {});

void normalize_channels(const Channels& shape, const at::Tensor& out, const at::Tensor& input,
                        const Statistics& statistics, const at::Tensor& weight, const at::Tensor& bias);

// Fills those of `gradients` that are defined. `measured` says that the statistics came from `input`.
void normalize_channels_backward(const Channels& shape, const NormGradients& gradients, const at::Tensor& grad,
                                 const at::Tensor& input, const Statistics& statistics, const at::Tensor& weight,
                                 bool measured);
}  // namespace torch_vk::kernels
