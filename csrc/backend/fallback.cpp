// `at::native::cpu_fallback` is not used: it separates aliased arguments, loses batch norm's running
// statistics, rejects device generators and copies views.
#include "backend/fallback.h"

#include <ATen/CPUGeneratorImpl.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/record_function.h>
#include <c10/util/hash.h>
#include <torch/library.h>

#include <chrono>
#include <set>

#include "backend/boxed.h"
#include "backend/device.h"
#include "backend/generator.h"
#include "backend/host_mirror.h"
#include "backend/stream.h"
#include "runtime/counters.h"
#include "runtime/environment.h"

namespace torch_vk {
namespace {

// Factorizations whose steps are serial, which are LAPACK's work. docs/api.md lists them.
constexpr std::array<std::string_view, 5> kAlwaysOnCpu{"aten::linalg_eig", "aten::linalg_eigvals",
                                                       "aten::_linalg_eigvals", "aten::linalg_ldl_factor_ex",
                                                       "aten::linalg_ldl_solve"};

std::atomic<bool> enabled{runtime::environment_flag("PYTORCH_ENABLE_VK_FALLBACK")};

std::mutex mutex;
std::map<std::string, FallbackCost> costs;
std::set<std::string> warned;

bool is_view(const c10::OperatorHandle& op) {
  return op.hasTag(at::Tag::inplace_view) ||
         std::ranges::any_of(op.schema().returns(), [](const c10::Argument& result) {
           return result.alias_info() != nullptr && !result.alias_info()->isWrite();
         });
}

void check_may_fall_back(const c10::OperatorHandle& op) {
  const auto refuse = [&](const char* reason) {
    TORCH_CHECK_NOT_IMPLEMENTED(false, "The operator ", op.operator_name(), " has no \"vk\" kernel", reason);
  };
  if (is_view(op)) refuse(", and a view cannot fall back to the CPU.");
  if (!op.hasComputedKernelForDispatchKey(c10::DispatchKey::CPU)) refuse(", and no CPU kernel to fall back to.");
  if (!enabled && std::ranges::find(kAlwaysOnCpu, op.schema().name()) == kAlwaysOnCpu.end()) {
    refuse(". To run it on the CPU, set PYTORCH_ENABLE_VK_FALLBACK=1 or call torch.vk.set_fallback_enabled(True).");
  }
}

bool is_generator(const c10::Argument& argument) {
  return c10::GeneratorType::get()->isSubtypeOf(*argument.type()) && argument.type()->kind() != c10::TypeKind::AnyType;
}

std::vector<at::Tensor> device_tensors(c10::ArrayRef<c10::IValue> values) {
  std::vector<at::Tensor> found;
  for (const c10::IValue& value : values) {
    for_each_tensor(value, [&](const at::Tensor& tensor) {
      if (tensor.is_privateuseone()) found.push_back(tensor);
    });
  }
  return found;
}

// Where the results belong: on the device that the call names, or else with its tensors.
c10::Device result_device(const c10::OperatorHandle& op, const c10::Stack& arguments) {
  const std::vector<at::Tensor> tensors = device_tensors(arguments);
  for (const at::Tensor& tensor : tensors) {
    TORCH_CHECK(tensor.device() == tensors[0].device(), op.schema().name(),
                ": expected all tensors to be on the same device, but found ", tensors[0].device(), " and ",
                tensor.device());
  }
  const auto named = std::ranges::find_if(arguments, &c10::IValue::isDevice);
  if (named != arguments.end()) return named->toDevice();
  return tensors.empty() ? c10::Device(kVk) : tensors[0].device();
}

// Seeded by the device's generator, so that seeding or restoring that one repeats the draw.
at::Generator host_generator(const c10::IValue& generator, c10::Device device) {
  const PhiloxState state = advance_generator(generator.toOptional<at::Generator>(), device, 4);
  return at::detail::createCPUGenerator(c10::twang_mix64(c10::twang_mix64(state.seed) + state.offset));
}

// Replaces the arguments with the results, and returns the bytes copied.
int64_t run_on_cpu(const c10::OperatorHandle& op, c10::Device device, c10::Stack& values) {
  const std::vector<c10::Argument>& parameters = op.schema().arguments();
  const c10::Stack arguments = values;
  HostMirror mirror(device_tensors(arguments));
  const auto to_host = [&](const at::Tensor& tensor) {
    return tensor.is_privateuseone() ? mirror.on_host(tensor) : tensor;
  };
  for (size_t i = 0; i < parameters.size(); ++i) {
    if (is_generator(parameters[i])) {
      values[i] = host_generator(arguments[i], device);
    } else {
      values[i] = arguments[i].isDevice() ? c10::Device(c10::kCPU) : map_tensors(arguments[i], to_host);
    }
  }

  op.redispatchBoxed(c10::DispatchKeySet(c10::DispatchKey::CPU), &values);

  for (size_t i = 0; i < parameters.size(); ++i) {
    if (!is_written(parameters[i])) continue;
    for (const at::Tensor& tensor : device_tensors(arguments[i])) mirror.write_back(tensor);
  }
  for (size_t i = 0; i < values.size(); ++i) {
    const c10::AliasInfo* alias = op.schema().returns()[i].alias_info();
    const auto aliased = std::ranges::find_if(parameters, [&](const c10::Argument& parameter) {
      return alias != nullptr && parameter.alias_info() != nullptr && *parameter.alias_info() == *alias;
    });
    values[i] = aliased != parameters.end()
                    ? arguments[aliased - parameters.begin()]
                    : map_tensors(values[i], [&](const at::Tensor& result) { return mirror.upload(result, device); });
  }
  return mirror.bytes_copied();
}

void count(const std::string& name, std::chrono::nanoseconds time, int64_t bytes) {
  runtime::counters.fallbacks.add();
  std::unique_lock lock(mutex);
  FallbackCost& cost = costs[name];
  ++cost.calls;
  cost.nanoseconds += time.count();
  cost.bytes_copied += bytes;
  if (!warned.insert(name).second) return;
  lock.unlock();
  TORCH_WARN("The operator ", name, " has no \"vk\" kernel and ran on the CPU. ",
             "torch.vk.fallback_report() shows what that costs.");
}

void fall_back(const c10::OperatorHandle& op, c10::Stack* stack) {
  check_may_fall_back(op);
  RECORD_FUNCTION("torch_vk::cpu_fallback", c10::ArrayRef<const c10::IValue>{});
  const c10::impl::ExcludeDispatchKeyGuard plain(c10::autocast_dispatch_keyset |
                                                 c10::autograd_dispatch_keyset_with_ADInplaceOrView);
  c10::Stack values = torch::jit::pop(*stack, op.schema().arguments().size());
  const c10::Device device = result_device(op, values);
  // Earlier work is waited for before the clock starts: it is not this operator's cost.
  if (device.type() == kVk) synchronize(current_runtime_stream(device.index()));
  const auto start = std::chrono::steady_clock::now();
  const int64_t bytes = run_on_cpu(op, device, values);
  count(op.schema().name(), std::chrono::steady_clock::now() - start, bytes);
  std::ranges::move(values, std::back_inserter(*stack));
}

void refuse_layout(const c10::OperatorHandle& op, c10::Stack* /*stack*/) {
  TORCH_CHECK_NOT_IMPLEMENTED(false, op.operator_name(), ": \"vk\" has no strided nested or quantized ",
                              "tensors. Keep them on the CPU, or make them dense.");
}

void refuse_sparse(const c10::OperatorHandle& op, c10::Stack* /*stack*/) {
  TORCH_CHECK_NOT_IMPLEMENTED(false, "The operator ", op.operator_name(), " has no \"vk\" kernel for sparse tensors. ",
                              "Keep them on the CPU, or call to_dense() first.");
}

torch::CppFunction refusal() { return torch::CppFunction::makeFromBoxedFunction<refuse_layout>(); }

}  // namespace

torch::CppFunction fallback_kernel() { return torch::CppFunction::makeFromBoxedFunction<fall_back>(); }

bool fallback_enabled() { return enabled; }

void set_fallback_enabled(bool value) { enabled = value; }

std::map<std::string, FallbackCost> fallback_costs() {
  const std::scoped_lock lock(mutex);
  return costs;
}

void reset_fallback_costs() {
  const std::scoped_lock lock(mutex);
  costs.clear();
}

TORCH_LIBRARY_IMPL(_, PrivateUse1, m) { m.fallback(fallback_kernel()); }

TORCH_LIBRARY_IMPL(_, SparsePrivateUse1, m) { m.fallback(torch::CppFunction::makeFromBoxedFunction<refuse_sparse>()); }
TORCH_LIBRARY_IMPL(_, SparseCsrPrivateUse1, m) {
  m.fallback(torch::CppFunction::makeFromBoxedFunction<refuse_sparse>());
}
TORCH_LIBRARY_IMPL(_, NestedTensorPrivateUse1, m) { m.fallback(refusal()); }
TORCH_LIBRARY_IMPL(_, QuantizedPrivateUse1, m) { m.fallback(refusal()); }

// These make such tensors from dense ones, so the CPU fallback is no help.
TORCH_LIBRARY_IMPL(aten, PrivateUse1, m) {
  for (const char* name :
       {"_nested_tensor_from_tensor_list", "_nested_view_from_buffer", "quantize_per_tensor",
        "quantize_per_tensor.tensor_qparams", "quantize_per_tensor.tensors", "quantize_per_tensor_dynamic",
        "quantize_per_channel", "_make_per_tensor_quantized_tensor", "_make_per_channel_quantized_tensor"}) {
    m.impl(name, refusal());
  }
}

}  // namespace torch_vk
