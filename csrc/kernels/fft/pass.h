// One dispatch of a Fourier transform: many short transforms, each in a group's shared memory.
#pragma once

#include <ATen/core/Tensor.h>

#include "backend/device.h"

namespace torch_vk::kernels {

// A pass over a long signal gathers strided elements. With this many lines in a group, it uses whole sectors of memory.
constexpr int64_t kStridedLines = 4;

// A pass's radix has no prime factor above this. The cost of one grows with it, and here nears that of a convolution.
constexpr int64_t kLargestPrime = 127;

// Those up to `largest`, with repeats and in ascending order.
c10::SmallVector<int64_t, 32> prime_factors(int64_t number, int64_t largest = kLargestPrime);

// One side of a pass.
struct Signals {
  at::Tensor tensor;  // Where it is shorter than the transform, zeros are read and nothing is written.
  // If nonzero, this is the spectrum of a real signal of that length. Only the first half of such an input is read.
  int64_t real_length = 0;
  bool conjugate = false;  // Before the input's factors, and after the output's.
  at::Tensor factors;      // A dense vector, or undefined. It multiplies the output, and its conjugate the input.
};

// A step of Stockham's algorithm for the forward transform. Passes whose radices multiply to `length` complete it.
struct Pass {
  Signals input, output;
  int64_t dim;
  int64_t length;
  int64_t radix;
  int64_t done = 1;  // The product of the radices of earlier passes.
  // A whole real transform, with a radix of half its length: pairs of real elements count as complex ones.
  bool paired = false;
  // The last pass of a real signal's transform, whose input has only the first done / 2 + 1 of every `done` elements.
  bool halved = false;
  double scale = 1;
};

// The largest radix of a pass.
int64_t pass_capacity(const Capabilities& capabilities, c10::ScalarType dtype);

// No two elements of the output meet, and its batch dimensions merge into three. It may be the input if there is no
// other pass.
void run_pass(const Pass& pass);

}  // namespace torch_vk::kernels
