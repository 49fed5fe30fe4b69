// Where the windows of a pooling operator lie along one axis.
#pragma once

#include <cstdint>

namespace torch_vk::kernels {

// One form for sliding windows and adaptive ones. They may stick out of the input.
struct PoolWindow {
  static PoolWindow sliding(int64_t size, int64_t stride, int64_t padding, int64_t dilation = 1) {
    return {.step = stride, .reach = (size - 1) * dilation + 1, .padding = padding, .dilation = dilation};
  }
  // From floor(i * input / output) to ceil((i + 1) * input / output).
  static PoolWindow adaptive(int64_t input_size, int64_t output_size) {
    return {.step = input_size, .reach = input_size + output_size - 1, .divisor = output_size};
  }

  int64_t begin(int64_t i) const { return i * step / divisor - padding; }
  int64_t end(int64_t i) const { return (i * step + reach) / divisor - padding; }
  bool operator==(const PoolWindow&) const = default;

  int64_t step = 1;
  int64_t reach = 1;
  int64_t divisor = 1;
  int64_t padding = 0;
  int64_t dilation = 1;
};

}  // namespace torch_vk::kernels
