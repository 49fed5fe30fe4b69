// Turns a GLSL expression into a kernel for every dtype and layout.
#pragma once

#include <ATen/TensorIterator.h>

#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "kernels/launch/dtypes.h"
#include "kernels/launch/kernel.h"

namespace torch_vk::kernels {

// In the expression, `T` is the value type of the common dtype, `number(x)` makes one, and lib/math.glsl is in scope.
struct ElementwiseOptions {
  // Names for the iterator's inputs, each converted to T.
  std::vector<std::string> inputs;
  // Names for the scalars passed beside the iterator, each a T.
  std::vector<std::string> scalars;
  // With names here, the code is statements that assign to each, in its own value type.
  std::vector<std::string> outputs;
  // What the common dtype may be.
  Dtypes dtypes = kAllDtypes;
  // Inputs keep their own value types, and the first output's dtype counts as the common one.
  bool keep_dtypes = false;
  // A number on the CPU, beside half tensors, keeps float32's precision, as in ATen's arithmetic.
  bool exact_numbers = false;
  // `int64_t index` is the element's position. The iterator must have one dimension.
  bool indexed = false;
  // One more file to include, for functions that most kernels do not need. It may use T.
  std::string library;
  // With a message here, the code may call `expect(condition)`. If that is false, the next synchronization raises.
  const char* failure = nullptr;
};

class Elementwise {
 public:
  // How a vectorized variant reads an input. Mirrors elementwise.glsl.
  enum class Access : uint8_t { strided, vector, broadcast, constant };

  // Cheap: no GLSL is put together before the first use.
  Elementwise(std::string name, std::string code, ElementwiseOptions options)
      : name_(std::move(name)), code_(std::move(code)), options_(std::move(options)) {}

  template <class... Scalars>
  void operator()(at::TensorIteratorBase& iter, const Scalars&... scalars) const {
    run(iter, std::array<c10::Scalar, sizeof...(Scalars)>{scalars...});
  }
  void run(at::TensorIteratorBase& iter, c10::ArrayRef<c10::Scalar> scalars) const;

  const std::string& name() const { return name_; }
  const ElementwiseOptions& options() const { return options_; }
  // GLSL that defines `apply(inputs..., scalars..., [index,] outputs...)` on values of the dtype parameters
  // Input0.., Common and Output0.., and the macros FOR_EACH_INPUT, FOR_EACH_SCALAR and FOR_EACH_OUTPUT.
  const std::string& declarations() const;

 private:
  void launch(at::TensorIteratorBase& iter, c10::ScalarType common, c10::ArrayRef<c10::Scalar> scalars) const;
  const Kernel& kernel() const;

  std::string name_;
  std::string code_;
  ElementwiseOptions options_;
  mutable std::once_flag declared_;
  mutable std::string declarations_;
  mutable std::optional<Kernel> kernel_;
};

}  // namespace torch_vk::kernels
