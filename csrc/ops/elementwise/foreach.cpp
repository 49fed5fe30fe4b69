// The foreach operators. Lists of dense floating tensors take one dispatch; any others take ATen's loop over the
// single-tensor operators, which also raises the errors.
#include "kernels/elementwise/foreach.h"

#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/ops/_foreach_copy_native.h>
#include <ATen/ops/_foreach_max_native.h>
#include <ATen/ops/_foreach_norm_native.h>
#include <ATen/ops/_foreach_powsum_native.h>
#include <ATen/ops/_foreach_zero_native.h>
#include <ATen/ops/empty_like.h>

#include <cmath>
#include <mutex>

#include "backend/overlap.h"
#include "backend/tensor.h"
#include "kernels/launch/tensor_table.h"
#include "ops/support/pointwise.h"

namespace torch_vk::ops {
namespace {

using at::Tensor;
using at::TensorList;
using kernels::Elementwise;
using kernels::Foreach;
using kernels::Measure;
using kernels::same_dense_layout;
using Operand = Foreach::Operand;

bool is_computable(c10::ScalarType dtype, c10::Device device) {
  return dtype == at::kFloat || dtype == at::kHalf || dtype == at::kBFloat16 ||
         (dtype == at::kDouble && capabilities(device).float64);
}

// Whether `list` has one dtype that the kernel takes, and the device and layouts of `model`.
bool is_uniform(TensorList list, TensorList model) {
  if (list.empty() || list.size() != model.size() || !model[0].is_privateuseone()) return false;
  for (size_t i = 0; i < list.size(); ++i) {
    const Tensor& tensor = list[i];
    const bool alike = tensor.device() == model[0].device() && tensor.dtype() == list[0].dtype();
    if (!alike || tensor.layout() != at::kStrided || !same_dense_layout(tensor, model[i])) return false;
  }
  return is_computable(list[0].scalar_type(), model[0].device());
}

// Whether the outcome of writing to `outputs` could depend on the order of the positions.
bool depends_on_order(TensorList outputs, c10::ArrayRef<Operand> operands) {
  const WrittenExtents written(outputs);
  if (written.meet_each_other()) return true;
  for (const Operand& operand : operands) {
    if (const auto* number = std::get_if<Tensor>(&operand); number != nullptr && written.meet(*number)) return true;
    const auto* list = std::get_if<TensorList>(&operand);
    for (size_t i = 0; list != nullptr && list->data() != outputs.data() && i < list->size(); ++i) {
      const Tensor& input = (*list)[i];
      if (written.meet(input) && Extent::of(input) != Extent::of(outputs[i])) return true;
    }
  }
  return false;
}

// Returns false, having done nothing, if the order matters.
bool run_in_place(const Foreach& kernel, TensorList outputs, c10::ArrayRef<Operand> operands) {
  if (depends_on_order(outputs, operands)) return false;
  // Unlike other in-place operators, these leave it to the backend to tell autograd.
  for (const Tensor& output : outputs) output.unsafeGetTensorImpl()->bump_version();
  kernel(outputs, operands);
  return true;
}

// One call's arguments, if none would change the shape or the dtype of the result.
class Operands {
 public:
  explicit Operands(c10::ArrayRef<c10::IValue> arguments) {
    for (const c10::IValue& argument : arguments) {
      if (argument.isTensorList()) lists_.push_back(argument.toTensorVector());
    }
    fits_ = !lists_.empty() && std::ranges::all_of(lists_, [&](TensorList list) {
      return is_uniform(list, model()) && list[0].dtype() == model()[0].dtype();
    });
    for (size_t next_list = 0; const c10::IValue& argument : arguments) {
      if (fits_) all_.push_back(argument.isTensorList() ? Operand(TensorList(lists_[next_list++])) : numbers(argument));
    }
  }

  bool fit() const { return fits_; }
  TensorList model() const { return lists_[0]; }
  c10::ArrayRef<Operand> all() const { return all_; }

 private:
  c10::Scalar real(c10::Scalar number) {
    fits_ = fits_ && !number.isComplex() && !number.isBoolean();
    return number;
  }

  Operand numbers(const c10::IValue& argument) {
    if (argument.isTensor()) {
      const Tensor& tensor = argument.toTensor();
      fits_ = tensor.dim() == 0 && tensor.is_floating_point() &&
              (tensor.is_cpu() || tensor.device() == model()[0].device());
      return fits_ && tensor.is_cpu() ? Operand(tensor.item()) : Operand(tensor);
    }
    if (!argument.isList()) return real(argument.toScalar());
    std::vector<c10::Scalar> each;
    for (const c10::IValue& number : argument.toListRef()) each.push_back(real(number.toScalar()));
    fits_ = fits_ && each.size() == model().size();
    return each;
  }

  c10::SmallVector<std::vector<Tensor>, 3> lists_;
  c10::SmallVector<Operand, 4> all_;
  bool fits_;
};

// Serves every signature, since each lists its arguments in the order of the single-tensor operator's expression.
class ForeachOperator final : public c10::OperatorKernel {
 public:
  explicit ForeachOperator(const char* expression) : expression_(expression) {}

  void operator()(const c10::OperatorHandle& op, c10::DispatchKeySet /*keys*/, torch::jit::Stack* stack) {
    const size_t count = op.schema().arguments().size();
    const Operands operands(torch::jit::last(*stack, count));
    const bool in_place = op.schema().returns().empty();
    if (operands.fit() && !in_place) {
      std::vector<Tensor> results;
      for (const Tensor& like : operands.model())
        results.push_back(empty_strided(like.sizes(), like.strides(), like.options()));
      kernel()(results, operands.all());
      torch::jit::drop(*stack, count);
      stack->emplace_back(std::move(results));
    } else if (operands.fit() && run_in_place(kernel(), operands.model(), operands.all())) {
      torch::jit::drop(*stack, count);
    } else {
      // What ATen registers for the CPU is its loop, which leaves each tensor on its own device.
      op.redispatchBoxed(c10::DispatchKeySet(c10::DispatchKey::CPU), stack);
    }
  }

 private:
  const Foreach& kernel() {
    std::call_once(found_, [this] { kernel_ = std::make_unique<Foreach>(find_pointwise(expression_)); });
    return *kernel_;
  }

  const char* expression_;
  std::once_flag found_;
  std::unique_ptr<Foreach> kernel_;
};

void define(torch::Library& m, const std::string& name, const char* expression) {
  m.impl(("_foreach_" + name).c_str(),
         torch::CppFunction::makeFromBoxedFunctor(std::make_unique<ForeachOperator>(expression)));
}

// The functional and in-place forms of each overload.
void define(torch::Library& m, const std::string& name, const char* expression,
            std::initializer_list<const char*> overloads) {
  for (const char* overload : overloads) {
    define(m, name + overload, expression);
    define(m, name + "_" + overload, expression);
  }
}

const Foreach& copy_kernel() {
  static const Foreach kernel(Elementwise("copy", "x", {.inputs = {"x"}, .keep_dtypes = true}));
  return kernel;
}

void copy(TensorList targets, TensorList sources, bool non_blocking) {
  if (is_uniform(targets, targets) && is_uniform(sources, targets) && run_in_place(copy_kernel(), targets, {sources}))
    return;
  at::native::foreach_tensor_copy_list_kernel_slow_(targets, sources, non_blocking);
}

void zero(TensorList tensors) {
  if (is_uniform(tensors, tensors) && run_in_place(copy_kernel(), tensors, {c10::Scalar(0)})) return;
  at::native::foreach_tensor_zero_slow_(tensors);
}

std::vector<Tensor> clone(TensorList tensors, std::optional<at::MemoryFormat> format) {
  TORCH_CHECK(!tensors.empty(), "_foreach_clone: Tensor list must have at least one tensor.");
  std::vector<Tensor> clones;
  for (const Tensor& tensor : tensors) clones.push_back(at::empty_like(tensor, {}, format));
  copy(clones, tensors, /*non_blocking=*/false);
  return clones;
}

// Nothing, unless the kernel can measure these tensors in `dtype`.
std::optional<std::vector<Tensor>> measure(TensorList tensors, Measure what, std::optional<c10::ScalarType> dtype) {
  if (!is_uniform(tensors, tensors)) return std::nullopt;
  // The largest of no elements is an error.
  const bool any_empty = std::ranges::any_of(tensors, [](const Tensor& tensor) { return tensor.numel() == 0; });
  if (any_empty && (what == Measure::infinity_norm || what == Measure::maximum)) return std::nullopt;
  const c10::ScalarType result = dtype.value_or(tensors[0].scalar_type());
  if (!is_computable(result, tensors[0].device()) || c10::promoteTypes(tensors[0].scalar_type(), result) != result) {
    return std::nullopt;
  }
  return kernels::measure_each(tensors, what, result);
}

std::vector<Tensor> norm(TensorList tensors, const c10::Scalar& order, std::optional<c10::ScalarType> dtype) {
  auto norms = order.equal(1)          ? measure(tensors, Measure::one_norm, dtype)
               : order.equal(2)        ? measure(tensors, Measure::two_norm, dtype)
               : order.equal(HUGE_VAL) ? measure(tensors, Measure::infinity_norm, dtype)
                                       : std::nullopt;
  return norms ? *std::move(norms) : at::native::foreach_tensor_norm_slow(tensors, order, dtype);
}

std::vector<Tensor> powsum(TensorList tensors, const c10::Scalar& order, std::optional<c10::ScalarType> dtype) {
  auto sums = order.equal(1)   ? measure(tensors, Measure::one_norm, dtype)
              : order.equal(2) ? measure(tensors, Measure::sum_of_squares, dtype)
                               : std::nullopt;
  return sums ? *std::move(sums) : at::native::foreach_tensor_powsum_slow(tensors, order, dtype);
}

std::vector<Tensor> max(TensorList tensors) {
  auto maxima = measure(tensors, Measure::maximum, std::nullopt);
  return maxima ? *std::move(maxima) : at::native::foreach_tensor_max_slow(tensors);
}

}  // namespace

TORCH_LIBRARY_IMPL(aten, PrivateUse1, m) {
  const auto binary = {".Scalar", ".ScalarList", ".List"};
  const auto binary_or_tensor = {".Scalar", ".ScalarList", ".List", ".Tensor"};
  define(m, "add", "add.Tensor", binary_or_tensor);
  define(m, "sub", "sub.Tensor", binary);
  define(m, "mul", "mul.Tensor", binary_or_tensor);
  define(m, "div", "div.Tensor", binary_or_tensor);
  define(m, "maximum", "maximum", binary);
  define(m, "minimum", "minimum", binary);
  define(m, "clamp_min", "maximum", binary);
  define(m, "clamp_max", "minimum", binary);
  define(m, "lerp", "lerp.Tensor", binary);
  define(m, "pow", "pow.Tensor_Tensor", binary);
  define(m, "pow.ScalarAndTensor", "pow.Tensor_Tensor");
  define(m, "addcmul", "addcmul", {".Scalar", ".ScalarList"});
  define(m, "addcdiv", "addcdiv", {".Scalar", ".ScalarList"});
  for (const char* name :
       {"abs",   "acos",  "asin",    "atan",   "ceil", "cos",   "cosh",  "erf",  "erfc", "exp",
        "expm1", "floor", "frac",    "lgamma", "log",  "log10", "log1p", "log2", "neg",  "reciprocal",
        "round", "rsqrt", "sigmoid", "sign",   "sin",  "sinh",  "sqrt",  "tan",  "tanh", "trunc"}) {
    define(m, name, name, {""});
  }
  m.impl("_foreach_copy_", copy);
  m.impl("_foreach_zero_", zero);
  m.impl("_foreach_clone", clone);
  m.impl("_foreach_norm.Scalar", norm);
  m.impl("_foreach_powsum.Scalar", powsum);
  m.impl("_foreach_max", max);
}

}  // namespace torch_vk::ops
