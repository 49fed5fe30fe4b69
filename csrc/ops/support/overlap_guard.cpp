// CMakeLists.txt links this file last, so that its initializer finds every other kernel registered.
#include "ops/support/overlap_guard.h"

#include <ATen/MemoryOverlap.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/native/Resize.h>
#include <torch/library.h>

#include <span>
#include <unordered_set>

#include "backend/boxed.h"
#include "backend/overlap.h"

namespace torch_vk::ops {
namespace {

using at::Tensor;
using c10::DispatchKey;
using Names = std::initializer_list<std::string_view>;

// The first two only pass their arguments on to an operator that sees to overlap. The rest only read running
// statistics.
const Names kSafe{"aten::copy_",
                  "aten::index_put_",
                  "aten::_batch_norm_no_update",
                  "aten::_native_batch_norm_legit_no_training",
                  "aten::batch_norm_backward",
                  "aten::native_batch_norm_backward"};

// These raise ATen's error for an overlap that ATen can see, so such an input is left as it is.
const Names kRefusing{
    "aten::_index_put_impl_", "aten::index_fill_", "aten::index_select", "aten::kthvalue", "aten::masked_fill_",
    "aten::masked_select",    "aten::put_",        "aten::take",         "aten::where"};

// These are elementwise, though ATen has not tagged them so.
const Names kElementwise{"aten::__irshift__", "aten::addr",         "aten::floor_divide_",
                         "aten::hardtanh",    "aten::masked_fill_", "aten::where"};

bool is_among(Names names, const c10::OperatorHandle& op) {
  return std::ranges::find(names, op.schema().name()) != names.end();
}

// Unlike `is_alias_of`, this takes tensors that have no storage.
bool share_storage(const Tensor& a, const Tensor& b) { return a.has_storage() && b.has_storage() && a.is_alias_of(b); }

class Guard final : public c10::OperatorKernel {
 public:
  explicit Guard(const c10::OperatorHandle& op)
      : kernel_(op.getComputedKernelForDispatchKey(DispatchKey::PrivateUse1)),
        reading_(op.hasTag(at::Tag::pointwise) || is_among(kElementwise, op) ? Reading::in_step : Reading::anywhere),
        refuses_(is_among(kRefusing, op)) {
    for (size_t position = 0; const c10::Argument& argument : op.schema().arguments())
      (is_written(argument) ? written_ : read_).push_back(position++);
  }

  void operator()(const c10::OperatorHandle& op, c10::DispatchKeySet keys, torch::jit::Stack* stack) const {
    const auto arguments = std::span(*stack).last(read_.size() + written_.size());
    if (!shares_memory(arguments)) return kernel_.callBoxed(op, keys, stack);

    std::vector<Tensor> outputs, kept_inputs;
    for (const size_t position : written_)
      for_each_tensor(arguments[position], [&](const Tensor& output) { outputs.push_back(output); });
    for (const size_t position : read_) {
      arguments[position] = map_tensors(arguments[position], [&](const Tensor& input) {
        const auto threatens = [&](const Tensor& output) { return needs_copy(output, input); };
        return std::ranges::any_of(outputs, threatens) ? input.clone() : kept_inputs.emplace_back(input);
      });
    }
    const std::vector<StandIn> stand_ins = separate_outputs(arguments, outputs);
    std::vector<int64_t> counts(outputs.size());
    std::ranges::transform(outputs, counts.begin(), &Tensor::numel);

    kernel_.callBoxed(op, keys, stack);

    for (const StandIn& stand_in : stand_ins) stand_in.finish(std::span(*stack).last(op.schema().returns().size()));
    // Only the kernel knew the size of an `out=` tensor that came with the wrong one, which PyTorch has deprecated.
    for (size_t i = 0; i < outputs.size(); ++i) {
      const auto races = [&](const Tensor& input) { return may_race(outputs[i], input, reading_); };
      TORCH_CHECK(outputs[i].numel() <= counts[i] || std::ranges::none_of(kept_inputs, races),
                  "unsupported operation: some elements of the input tensor and the written-to tensor refer to a "
                  "single memory location. Please clone() the tensor before performing the operation.");
    }
  }

 private:
  struct StandIn {
    void finish(std::span<c10::IValue> results) const {
      at::native::resize_output(given, written.sizes());
      given.copy_(written);
      for (c10::IValue& result : results) {
        if (result.isTensor() && result.toTensor().is_same(written)) result = given;
      }
    }

    Tensor given;
    Tensor written;
  };

  // The quick test, which nearly every call fails.
  bool shares_memory(std::span<const c10::IValue> arguments) const {
    bool found = false;
    for (const size_t position : written_) {
      for_each_tensor(arguments[position], [&](const Tensor& output) {
        const Extent extent = Extent::of(output);
        found = found || may_overlap_itself(*output.unsafeGetTensorImpl());
        for (size_t other = 0; other < arguments.size(); ++other) {
          if (other == position) continue;
          for_each_tensor(arguments[other], [&](const Tensor& tensor) {
            found = found || share_storage(output, tensor) || extent.meets(Extent::of(tensor));
          });
        }
      });
    }
    return found;
  }

  bool needs_copy(const Tensor& output, const Tensor& input) const {
    // An empty `out=` tensor is about to grow into its storage.
    if (output.numel() == 0) return share_storage(output, input);
    if (!may_race(output, input, reading_)) return false;
    const at::MemOverlapStatus seen = at::get_overlap_status(output, input);
    return !refuses_ || (seen != at::MemOverlapStatus::Full && seen != at::MemOverlapStatus::Partial);
  }

  // An output that overlaps itself or another is written elsewhere, and copied in the order of the arguments.
  std::vector<StandIn> separate_outputs(std::span<c10::IValue> arguments, at::TensorList outputs) const {
    std::vector<StandIn> stand_ins;
    for (const size_t position : written_) {
      if (!arguments[position].isTensor() || !arguments[position].toTensor().defined()) continue;
      const Tensor given = arguments[position].toTensor();
      const auto overlaps = [&](const Tensor& other) { return may_race(given, other, Reading::anywhere); };
      // The kernel knows whether it can write to an expanded tensor, which ATen does see.
      const bool folded =
          may_overlap_itself(*given.unsafeGetTensorImpl()) && at::has_internal_overlap(given) != at::MemOverlap::Yes;
      if (folded || std::ranges::count_if(outputs, overlaps) > 1)
        arguments[position] = stand_ins.emplace_back(given, given.clone()).written;
    }
    return stand_ins;
  }

  c10::SafeKernelFunction kernel_;
  Reading reading_;
  bool refuses_;
  std::vector<size_t> written_;
  std::vector<size_t> read_;
};

// Whether the operator writes the elements of one argument, and takes another that holds tensors.
bool could_overlap(const c10::OperatorHandle& op) {
  const auto holds_tensors = [](const c10::Argument& argument) {
    c10::TypePtr type = argument.type();
    while (!type->containedTypes().empty()) type = type->containedType(0);
    return type->kind() == c10::TypeKind::TensorType;
  };
  const std::vector<c10::Argument>& arguments = op.schema().arguments();
  return std::ranges::any_of(arguments, is_written) && std::ranges::count_if(arguments, holds_tensors) > 1 &&
         !op.hasTag(at::Tag::inplace_view);
}

// What ATen composes above autograd is left alone: it writes its outputs through guarded operators, in its last step.
// An operator that has only the CPU's kernel is guarded for the sake of the fallback.
bool runs_below_autograd(const c10::OperatorHandle& op) {
  if (op.hasKernelForDispatchKey(DispatchKey::PrivateUse1)) return true;
  return !op.hasKernelForDispatchKey(DispatchKey::CompositeImplicitAutograd) &&
         op.hasComputedKernelForDispatchKey(DispatchKey::CPU);
}

struct Exemptions {
  std::unordered_set<std::string> names;
  bool closed = false;
};

Exemptions& exemptions() {
  static Exemptions all;
  return all;
}

bool is_safe(const c10::OperatorHandle& op) {
  // A generated `out=` form calls the functional one, and then copies. A foreach operator means a loop over the
  // single-tensor one, so where its lists overlap, a position sees what the earlier ones wrote.
  return op.hasTag(at::Tag::generated) || is_among(kSafe, op) || op.schema().name().starts_with("aten::_foreach_") ||
         exemptions().names.contains(c10::toString(op.operator_name()));
}

void guard_all(torch::Library& library) {
  // PyTorch warns that a kernel has been overridden, which is the purpose here.
  struct Silence final : c10::WarningHandler {
    void process(const c10::Warning& /*warning*/) override {}
  } silence;
  const c10::WarningUtils::WarningHandlerGuard quiet(&silence);

  exemptions().closed = true;
  c10::Dispatcher& dispatcher = c10::Dispatcher::singleton();
  for (const c10::OperatorName& name : dispatcher.getAllOpNames()) {
    const auto op = name.name.starts_with("aten::") ? dispatcher.findSchema(name) : std::nullopt;
    if (!op || !could_overlap(*op) || !runs_below_autograd(*op) || is_safe(*op)) continue;
    library.impl(c10::toString(name).c_str(), torch::CppFunction::makeFromBoxedFunctor(std::make_unique<Guard>(*op)));
  }
}

}  // namespace

void exempt_from_overlap_guard(const std::string& name) {
  TORCH_INTERNAL_ASSERT(!exemptions().closed, name, " was registered after the overlap guard");
  exemptions().names.insert("aten::" + name);
}

TORCH_LIBRARY_IMPL(aten, PrivateUse1, m) { guard_all(m); }

}  // namespace torch_vk::ops
