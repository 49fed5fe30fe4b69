// What a product or a convolution does to each finished sum before it stores it: a bias, an activation, a cast.
// It saves writing the sums out and reading them again. The other half is epilogue.glsl.
#pragma once

#include <ATen/core/Tensor.h>

#include <map>
#include <optional>

#include "kernels/launch/launch.h"

namespace torch_vk::kernels {

// A kernel that ends in an epilogue. Meant to be a static object beside its launcher.
struct KernelTemplate {
  const char* name;
  const char* file;
  const char* library = nullptr;  // A file to include before it.
};

// In the expression, `x` is the sum and `T` its type. The value is converted to the output's dtype, `Result`.
struct EpilogueCode {
  std::string expression;
  std::vector<std::string> operands;  // Names for tensors' elements, each in its own value type.
  std::vector<std::string> scalars;   // Names for numbers, each a T.
  std::string declarations;           // GLSL that the expression needs: includes, or whole functions.
};

// An expression, and the kernels that have been compiled with it. Meant to be a static object, or `generated`.
class EpilogueFunction : public std::enable_shared_from_this<EpilogueFunction> {
 public:
  explicit EpilogueFunction(const EpilogueCode& code);

  static const EpilogueFunction& identity();
  // For code that arrives at run time. Its pipelines are freed once no owner, stream or graph needs them.
  static std::shared_ptr<const EpilogueFunction> generated(const EpilogueCode& code);

  size_t operand_count() const { return operand_count_; }
  size_t scalar_count() const { return scalar_count_; }
  const Kernel& kernel(const KernelTemplate& shader) const;

 private:
  size_t operand_count_, scalar_count_;
  std::string declarations_;
  mutable std::mutex mutex_;
  mutable std::map<const KernelTemplate*, Kernel> kernels_;
};

// A tensor that broadcasts to the output. Axes count from the output's last dimension, as broadcasting does.
// It may be the output itself, but must not overlap it in any other way.
struct EpilogueOperand {
  // The tensor's last dimension lies along `first_axis`.
  explicit EpilogueOperand(const at::Tensor& tensor, int first_axis = 0);

  const at::Tensor* tensor;
  int64_t offset = 0;
  std::array<int64_t, 5> strides{};  // Enough for a convolution in three dimensions.
};

// The outputs that a thread finishes at once.
struct OutputVector {
  int64_t width;
  std::optional<int> axis;  // Given if they always lie along that one axis, from a multiple of `width` on.
};

struct Epilogue {
  // A launcher that computes the output's transpose, or a slice of it, does the same to the operands.
  void swap_axes(int one, int other);
  void slice(int axis, int64_t first, int64_t step = 1);

  // Appends the parameters of epilogue.glsl and its structure `Epilogue`. The scalars must fit `dtype`, which is that
  // of the factors.
  void bind(Launch& launch, Variant& variant, ArgumentPack& arguments, c10::ScalarType dtype,
            OutputVector vector) const;

  const EpilogueFunction* function = &EpilogueFunction::identity();
  c10::SmallVector<EpilogueOperand, 4> operands;
  c10::SmallVector<c10::Scalar, 2> scalars;
  bool ignores_product = false;  // A matrix product then reads neither factor, and `x` is zero.
};

enum class Activation : uint8_t { none, relu, gelu };

// x + bias
Epilogue add_bias(const EpilogueOperand& bias);

// activation(alpha * x + beta * addend), as in `addmm`. As in BLAS, a term whose factor is zero is not read.
Epilogue add_scaled(const at::Tensor& addend, const c10::Scalar& alpha, const c10::Scalar& beta,
                    Activation activation = Activation::none);

}  // namespace torch_vk::kernels
