// Operators that ATen composes, or differentiates, with a count, a total or a divisor in the input's dtype. In a half
// type that rounds or overflows, so they run in float32. The casts come before autograd, which then follows them.
#include <ATen/core/Tensor.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/native/Resize.h>
#include <ATen/ops/dropout.h>
#include <ATen/ops/dropout_native.h>
#include <c10/core/GradMode.h>
#include <torch/library.h>

#include <cmath>
#include <span>

namespace torch_vk::ops {
namespace {

using at::Tensor;
using c10::DispatchKey;
using Arguments = c10::ArrayRef<c10::IValue>;

// Past this, float16 cannot hold twice a count, or its reciprocal as a normal number.
constexpr int64_t kLongReduction = 1 << 14;

bool is_half(at::ScalarType dtype) { return dtype == at::kHalf || dtype == at::kBFloat16; }

bool always(Arguments /*arguments*/) { return true; }

bool is_training(Arguments arguments) { return arguments[2].toBool() && arguments[1].toDouble() != 0; }

bool is_differentiated(Arguments arguments) {
  return c10::GradMode::is_enabled() && std::ranges::any_of(arguments, [](const c10::IValue& argument) {
           return argument.isTensor() && argument.toTensor().requires_grad();
         });
}

// A size that is symbolic does not count, as compiled code keeps its intermediate values in float32.
bool reduces_many_float16(Arguments arguments) {
  const Tensor& input = arguments[0].toTensor();
  if (input.scalar_type() != at::kHalf || input.dim() == 0) return false;
  int64_t count = 1;
  const at::DimVector dims = arguments[1].isNone() ? at::DimVector() : arguments[1].toDimVector();
  for (const int64_t dim : dims) count *= input.sym_size(dim).maybe_as_int().value_or(1);
  return (dims.empty() ? input.sym_numel().maybe_as_int().value_or(1) : count) > kLongReduction;
}

bool differentiates_spread(Arguments arguments) {
  return is_differentiated(arguments) && reduces_many_float16(arguments);
}

// The gradient of any other reduction than a sum counts the elements that meet.
bool differentiates_counts(Arguments arguments) {
  return is_differentiated(arguments) && arguments[4].toStringView() != "sum";
}

// With plain labels, the kernel of `nll_loss` keeps the totals.
bool has_soft_targets(Arguments arguments) {
  return arguments[1].toTensor().is_floating_point() || arguments[5].toDouble() > 0;
}

// The gradient divides by a power of the norm, unless the order is a common one.
bool differentiates_power(Arguments arguments) {
  const double order = arguments[1].toScalar().toComplexDouble().real();
  return is_differentiated(arguments) && order != 0 && order != 1 && order != 2 && !std::isinf(order);
}

struct Entry {
  const char* name;
  std::vector<size_t> operands;  // The positions of the tensors that, if floating, must share the first's half type.
  bool (*when)(Arguments);
};

class Widened final : public c10::OperatorKernel {
 public:
  // `formula` is the key of ATen's own kernel.
  Widened(Entry entry, DispatchKey formula) : entry_(std::move(entry)), formula_(formula) {}

  void operator()(const c10::OperatorHandle& op, c10::DispatchKeySet /*keys*/, torch::jit::Stack* stack) const {
    const c10::FunctionSchema& schema = op.schema();
    const size_t first = stack->size() - schema.arguments().size();
    if (!applies(schema, Arguments(*stack).slice(first))) return op.callBoxedForDispatchKey(formula_, *stack);

    const at::ScalarType dtype = (*stack)[first].toTensor().scalar_type();
    Tensor written;
    for (size_t i = 0; i < schema.arguments().size(); ++i) {
      c10::IValue& argument = (*stack)[first + i];
      if (schema.arguments()[i].name() == "dtype") argument = c10::IValue();
      if (!is_floating(argument) || !is_operand(i)) continue;
      if (schema.is_mutable({c10::SchemaArgType::input, i})) written = argument.toTensor();
      argument = argument.toTensor().to(at::kFloat);
    }
    op.callBoxedForDispatchKey(formula_, *stack);
    for (c10::IValue& result : std::span(*stack).subspan(first)) {
      const Tensor& wide = result.toTensor();
      if (written.defined()) at::native::resize_output_symint(written, wide.sym_sizes());
      result = written.defined() ? written.copy_(wide) : schema.is_mutable() ? wide : wide.to(dtype);
    }
  }

 private:
  static bool is_floating(const c10::IValue& value) {
    return value.isTensor() && value.toTensor().defined() && value.toTensor().is_floating_point();
  }

  bool is_operand(size_t position) const { return std::ranges::count(entry_.operands, position) != 0; }

  bool applies(const c10::FunctionSchema& schema, Arguments arguments) const {
    const at::ScalarType dtype = arguments[0].toTensor().scalar_type();
    const auto differs = [&](size_t i) {
      return is_floating(arguments[i]) && arguments[i].toTensor().scalar_type() != dtype;
    };
    if (!is_half(dtype) || std::ranges::any_of(entry_.operands, differs)) return false;
    const std::optional<int> asked = schema.argumentIndexWithName("dtype");
    return (!asked || arguments[*asked].isNone() || arguments[*asked].toScalarType() == dtype) &&
           entry_.when(arguments);
  }

  Entry entry_;
  DispatchKey formula_;
};

void widen(torch::Library& m, DispatchKey formula, std::initializer_list<Entry> entries) {
  for (const Entry& entry : entries) {
    m.impl(entry.name, torch::CppFunction::makeFromBoxedFunctor(std::make_unique<Widened>(entry, formula)));
  }
}

// The fused kernel has its scale in float32, and is quicker than a cast.
Tensor& dropout_(Tensor& self, double p, bool train) {
  return is_half(self.scalar_type()) && train && p != 0 ? self.copy_(at::dropout(self, p, train))
                                                        : at::native::dropout_(self, p, train);
}

// These are needed under both keys, as inference mode passes autograd's by.
void widen_compositions(torch::Library& m) {
  widen(m, DispatchKey::CompositeImplicitAutograd,
        {{"cross_entropy_loss", {0, 1, 2}, has_soft_targets},
         {"cosine_embedding_loss", {0, 1}, always},
         {"nanmean", {0}, always},
         {"nanmean.out", {0, 4}, always},
         {"cov", {0, 3}, always},
         {"corrcoef", {0}, always},
         {"feature_dropout", {0}, is_training},
         {"feature_dropout_", {0}, is_training},
         {"alpha_dropout", {0}, is_training},
         {"alpha_dropout_", {0}, is_training},
         {"feature_alpha_dropout", {0}, is_training},
         {"feature_alpha_dropout_", {0}, is_training}});
  m.impl("dropout_", dropout_);
}

}  // namespace

TORCH_LIBRARY_IMPL(aten, PrivateUse1, m) {
  widen_compositions(m);
  widen(m, DispatchKey::CompositeExplicitAutograd,
        {{"logsumexp", {0}, reduces_many_float16},
         {"soft_margin_loss", {0, 1}, always},
         {"soft_margin_loss_backward", {0, 1, 2}, always}});
  widen(m, DispatchKey::CompositeExplicitAutogradNonFunctional, {{"logsumexp.out", {0, 3}, reduces_many_float16}});
}

TORCH_LIBRARY_IMPL(aten, AutogradPrivateUse1, m) {
  widen_compositions(m);
  widen(m, DispatchKey::Autograd,
        {{"scatter_reduce.two", {0, 3}, differentiates_counts},
         {"scatter_reduce_.two", {0, 3}, differentiates_counts},
         {"index_reduce", {0, 3}, differentiates_counts},
         {"index_reduce_", {0, 3}, differentiates_counts},
         {"linalg_vector_norm", {0}, differentiates_power},
         {"var.correction", {0}, differentiates_spread},
         {"std.correction", {0}, differentiates_spread},
         {"var_mean.correction", {0}, differentiates_spread},
         {"std_mean.correction", {0}, differentiates_spread}});
}

}  // namespace torch_vk::ops
