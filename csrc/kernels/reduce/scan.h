// Turns an associative GLSL expression into a running total along any dimension, for every dtype and layout.
#pragma once

#include <ATen/core/Tensor.h>

#include <string>

#include "kernels/launch/dtypes.h"
#include "kernels/launch/kernel.h"
#include "kernels/launch/offsets.h"
#include "kernels/reduce/rows.h"

namespace torch_vk::kernels {

// In the code, `T` is the value type of the output's dtype, and lib/math.glsl is in scope.
struct ScanOptions {
  std::string identity;
  // An expression of two values, of which `a` comes before `b`.
  std::string combine;
  // `combine` is instead the condition on which `a` is chosen over `b`, and the choice's position is a second output.
  bool chooses = false;
  // A product of real or complex numbers, in place of `identity` and `combine`; see lib/running_product.glsl.
  bool multiplies = false;
  // `combine` has elementary functions. For complex numbers, many copies of those take a driver seconds to compile.
  bool transcendental = false;
  Dtypes dtypes = kAllDtypes;
  // One more file to include, for functions that most kernels do not need.
  std::string library;
};

class Scan {
 public:
  Scan(const std::string& name, const ScanOptions& options);

  // The tensors have one shape, and `out` may be `input`. Elements are rounded to its dtype as they are read.
  void operator()(const at::Tensor& out, const at::Tensor& input, int64_t dim, const at::Tensor& indices = {}) const;

 private:
  // Contiguous tensors. Where an input has no indices, they are the positions. A product's are its exponents.
  struct Values {
    at::Tensor values;
    at::Tensor indices;
  };

  void scan(const Values& out, const Values& input, Rows rows, Offsets offsets) const;

  Dtypes dtypes_;
  bool carries_indices_;
  Kernel kernel_;
};

void cumsum(const at::Tensor& out, const at::Tensor& input, int64_t dim);
}  // namespace torch_vk::kernels
