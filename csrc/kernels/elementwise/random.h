// Turns a GLSL expression of one random number into a kernel that fills a tensor.
#pragma once

#include <ATen/core/Generator.h>
#include <ATen/core/Tensor.h>

#include <string>
#include <vector>

#include "kernels/launch/dtypes.h"
#include "kernels/launch/kernel.h"

namespace torch_vk::kernels {

// What the expression's `draw` is. Mirrors random.glsl.
enum class Draw : uint8_t {
  uniform,  // Strictly between zero and one.
  normal,
  bits,  // All 64.
  many,  // None: the expression calls random_rejection.glsl, which draws as often as it needs.
};

// In the expression, `T` is the type of `draw` and of the scalars: uint64_t for bits, and otherwise float, or
// double beside float64 tensors. lib/math.glsl and lib/philox.glsl are in scope.
struct DistributionOptions {
  Draw draw = Draw::uniform;
  std::vector<std::string> scalars;
  // What the output's dtype may be.
  Dtypes dtypes = kFloats;
  // An expression to store in the mask, and that the main one sees as `kept`.
  std::string mask;
  // What must hold of `x`, and the error, raised at the next synchronization, if it does not.
  std::string requirement;
  const char* complaint = "";
};

// The numbers depend on the generator and on an element's place in a dense tensor's memory, and on nothing else.
class Distribution {
 public:
  struct Tensors {
    at::Tensor output;
    at::Tensor input;  // Optional. The expression sees it, broadcast, as `x`.
    at::Tensor mask;   // Optional. Laid out as the output, which must then be dense.
    at::Tensor other;  // Optional, and of the input's dtype. The expression sees it, broadcast, as `y`.
  };

  Distribution(const std::string& name, const std::string& expression, DistributionOptions options);

  void operator()(const Tensors& tensors, const std::optional<at::Generator>& generator,
                  c10::ArrayRef<c10::Scalar> scalars = {}) const;

 private:
  void launch(const Tensors& tensors, const std::optional<at::Generator>& generator,
              c10::ArrayRef<c10::Scalar> scalars) const;

  DistributionOptions options_;
  Kernel kernel_;
};

}  // namespace torch_vk::kernels
