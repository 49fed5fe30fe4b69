#include "backend/host_inputs.h"

#include <ATen/CPUGeneratorImpl.h>
#include <ATen/EmptyTensor.h>
#include <ATen/core/dispatch/Dispatcher.h>

#include <cstring>
#include <mutex>
#include <ranges>

#include "backend/allocator.h"

namespace torch_vk {
namespace {

using Bytes = std::span<std::byte>;

// It guards the list, and all that those on it have noted.
std::mutex watchers_mutex;
auto& watchers = *new std::vector<HostInputs*>;

// Fake tensors and other wrappers have no values of their own.
bool has_host_values(const at::Tensor& tensor) {
  constexpr c10::DispatchKeySet kWrappers({c10::DispatchKey::Python, c10::DispatchKey::Functionalize});
  if (!tensor.defined() || tensor.key_set().has_any(kWrappers) || !tensor.is_cpu()) return false;
  if (tensor.is_nested() || !tensor.has_storage() || tensor.storage().data() == nullptr) return false;
  return tensor.storage().nbytes() >=
         at::detail::computeStorageNbytes(tensor.sizes(), tensor.strides(), tensor.itemsize(), tensor.storage_offset());
}

// Calls `visit` with each contiguous range of the tensor's elements. The gaps between them belong to someone else.
void for_each_range(const at::Tensor& tensor, std::byte* first, int64_t dimension, const auto& visit) {
  if (tensor.is_non_overlapping_and_dense()) return visit(Bytes(first, tensor.nbytes()));
  if (dimension == tensor.dim()) return visit(Bytes(first, tensor.itemsize()));
  for (int64_t index = 0; index < tensor.size(dimension); ++index) {
    for_each_range(tensor, first + index * tensor.stride(dimension) * tensor.itemsize(), dimension + 1, visit);
  }
}

void for_each_range(const at::Tensor& tensor, const auto& visit) {
  for_each_range(tensor, static_cast<std::byte*>(const_cast<void*>(tensor.const_data_ptr())), 0, visit);
}

std::vector<std::byte> values_of(const at::Tensor& tensor) {
  std::vector<std::byte> values;
  for_each_range(tensor, [&](Bytes range) { values.insert(values.end(), range.begin(), range.end()); });
  return values;
}

bool fits(const at::Tensor& tensor, const std::vector<std::byte>& values) {
  return has_host_values(tensor) && tensor.nbytes() == values.size();
}

// By the bytes, as a version counter misses writes through `data` and through NumPy.
bool has_values(const at::Tensor& tensor, const std::vector<std::byte>& values) {
  if (!fits(tensor, values)) return false;
  const std::byte* next = values.data();
  bool same = true;
  for_each_range(tensor, [&](Bytes range) {
    same = same && std::memcmp(range.data(), std::exchange(next, next + range.size()), range.size()) == 0;
  });
  return same;
}

void set_values(const at::Tensor& tensor, const std::vector<std::byte>& values) {
  if (!fits(tensor, values)) return;
  const std::byte* next = values.data();
  for_each_range(
      tensor, [&](Bytes range) { std::memcpy(range.data(), std::exchange(next, next + range.size()), range.size()); });
}

std::string describe(const at::Tensor& tensor) {
  return tensor.dim() == 0 ? "a CPU scalar tensor" : c10::str("a CPU tensor of shape ", tensor.sizes());
}

void for_each_host_tensor(const c10::IValue& value, const auto& visit) {
  if (value.isList()) {
    for (const c10::IValue& element : value.toListRef()) for_each_host_tensor(element, visit);
  } else if (value.isTensor() && has_host_values(value.toTensor())) {
    visit(value.toTensor());
  }
}

bool is_one_of(std::string_view name, std::initializer_list<std::string_view> names) {
  return std::ranges::find(names, name) != names.end();
}

// The device itself reads or writes the pinned memory, in each replay.
bool is_replayed_copy(std::string_view name, c10::ArrayRef<const c10::IValue> arguments) {
  if (!is_one_of(name, {"aten::copy_", "aten::_copy_from"}) || !arguments[2].toBool()) return false;
  const at::Tensor &first = arguments[0].toTensor(), &second = arguments[1].toTensor();
  const at::Tensor& on_host = first.is_cpu() ? first : second;
  return first.is_cpu() != second.is_cpu() && has_host_values(on_host) && is_pinned(on_host.const_data_ptr());
}

// Such an operator reads no values, unless through the operators that it calls.
bool only_delegates(const c10::FunctionSchema& schema, c10::ArrayRef<const c10::IValue> arguments) {
  const std::string_view name = schema.name();
  if (name == "aten::resolve_conj") return false;  // All that `tolist` and `numpy` call before they read.
  const bool is_view = !schema.is_mutable() && !schema.returns().empty() && schema.returns()[0].alias_info() != nullptr;
  return is_view || is_replayed_copy(name, arguments) || name.ends_with("_like") || name.starts_with("aten::new_") ||
         is_one_of(name, {"aten::_to_copy", "aten::_foreach_copy_", "aten::is_pinned"});
}

// Pinned memory would be read by the device, unseen.
bool is_coin(const c10::FunctionSchema& schema, const c10::IValue& result) {
  return schema.name() == "aten::rand" && !schema.is_mutable() && result.toTensor().dim() == 0 &&
         !is_pinned(result.toTensor().const_data_ptr());
}

// `coin < probability`, where the outcome is certain.
bool is_foregone_toss(std::string_view name, c10::ArrayRef<const c10::IValue> arguments) {
  return name == "aten::lt" && arguments[1].isScalar() && arguments[1].toScalar().equal(0);
}

std::optional<at::Generator> host_generator(c10::ArrayRef<const c10::IValue> arguments) {
  const auto* given = std::ranges::find_if(arguments, &c10::IValue::isGenerator);
  const at::Generator generator =
      given != arguments.end() ? given->toGenerator() : at::detail::getDefaultCPUGenerator();
  return generator.defined() && generator.device().is_cpu() ? std::optional(generator) : std::nullopt;
}

at::Tensor state_of(at::Generator generator) {
  const std::scoped_lock lock(generator.mutex());
  return generator.get_state();
}

}  // namespace

// Of one call to an operator.
struct HostInputs::Observer : at::ObserverContext {
  // What one of ATen's operators does inside follows from its arguments, and its temporaries cannot be told apart.
  static inline thread_local const Observer* outermost_aten = nullptr;

  static void for_each_watcher(const auto& visit) {
    const std::scoped_lock lock(watchers_mutex);
    for (HostInputs* watcher : watchers) {
      if (watcher->caller_ == runtime::current_caller()) visit(*watcher);
    }
  }

  static std::unique_ptr<at::ObserverContext> enter(const at::RecordFunction& call) {
    const auto name = call.operator_name();
    const auto handle = name ? c10::Dispatcher::singleton().findSchema(*name) : std::nullopt;
    return handle ? std::make_unique<Observer>(*handle, call.inputs()) : nullptr;
  }

  static void leave(const at::RecordFunction& call, at::ObserverContext* observer) {
    if (observer != nullptr) static_cast<Observer*>(observer)->note_results(call.outputs());
  }

  Observer(const c10::OperatorHandle& handle, c10::ArrayRef<const c10::IValue> arguments) : schema(handle.schema()) {
    const bool is_part_of_a_draw = outermost_aten != nullptr && outermost_aten->draw;
    if (handle.hasTag(at::Tag::nondeterministic_seeded) && !is_part_of_a_draw) {
      if (const auto generator = host_generator(arguments)) draw = {*generator, state_of(*generator), schema.name()};
    }
    if (outermost_aten != nullptr || only_delegates(schema, arguments)) return;
    for (size_t index = 0; index < std::min(arguments.size(), schema.arguments().size()); ++index) {
      const c10::AliasInfo* alias = schema.arguments()[index].alias_info();
      for_each_host_tensor(arguments[index], [&](const at::Tensor& tensor) {
        for_each_watcher([&](HostInputs& watcher) {
          const auto coin = watcher.coins_.find(tensor.storage().unsafeGetStorageImpl());
          if (coin != watcher.coins_.end() && !is_foregone_toss(schema.name(), arguments)) {
            watcher.note_draw(coin->second);
          }
          watcher.note_use(tensor, schema.name(), alias != nullptr && alias->isWrite());
        });
      });
    }
    if (schema.name().starts_with("aten::")) outermost_aten = this;
  }

  ~Observer() override {
    if (outermost_aten == this) outermost_aten = nullptr;
  }

  void note_results(const std::vector<c10::IValue>& results) {
    bool on_host = false;
    for (size_t index = 0; index < std::min(results.size(), schema.returns().size()); ++index) {
      for_each_host_tensor(results[index], [&](const at::Tensor& tensor) {
        on_host = true;
        if (schema.returns()[index].alias_info() != nullptr) return;
        for_each_watcher([&](HostInputs& watcher) { watcher.note_result(tensor); });
      });
    }
    // An operator that may draw need not: dropout in evaluation does not.
    if (!on_host || !draw || has_values(state_of(draw->generator), values_of(draw->state))) return;
    for_each_watcher([&](HostInputs& watcher) {
      if (!is_coin(schema, results[0])) return watcher.note_draw(*draw);
      watcher.coins_.insert_or_assign(results[0].toTensor().storage().unsafeGetStorageImpl(), *draw);
    });
  }

  const c10::FunctionSchema& schema;
  std::optional<Draw> draw;
};

HostInputs::HostInputs() {
  callback_ = at::addThreadLocalCallback(at::RecordFunctionCallback(Observer::enter, Observer::leave)
                                             .needsInputs(true)
                                             .needsOutputs(true)
                                             .scopes({at::RecordScope::FUNCTION}));
  const std::scoped_lock lock(watchers_mutex);
  watchers.push_back(this);
}

HostInputs::~HostInputs() { stop(); }

void HostInputs::stop() {
  const at::CallbackHandle callback = std::exchange(callback_, at::INVALID_CALLBACK_HANDLE);
  if (callback == at::INVALID_CALLBACK_HANDLE) return;
  if (thread_ == std::this_thread::get_id()) at::removeCallback(callback);  // No other thread can.
  const std::scoped_lock lock(watchers_mutex);
  std::erase(watchers, this);
  coins_.clear();
  temporaries_.clear();
  inputs_by_storage_.clear();
}

void HostInputs::note_use(const at::Tensor& tensor, const std::string& operator_name, bool writes) {
  if (tensor.unsafeGetTensorImpl()->is_wrapped_number()) return;
  if (temporaries_.contains(tensor.storage().getWeakStorageImpl())) return;
  std::vector<size_t>& known = inputs_by_storage_[tensor.storage().unsafeGetStorageImpl()];
  for (const size_t index : known) {
    const at::Tensor& other = inputs_[index].tensor;
    if (other.const_data_ptr() == tensor.const_data_ptr() && other.itemsize() == tensor.itemsize() &&
        other.sizes() == tensor.sizes() && other.strides() == tensor.strides()) {
      inputs_[index].written |= writes;
      return;
    }
  }
  known.push_back(inputs_.size());
  inputs_.push_back({.tensor = tensor, .values = values_of(tensor), .operator_name = operator_name, .written = writes});
}

void HostInputs::note_result(const at::Tensor& tensor) {
  // Some operators return an argument, although their schemas do not say so.
  if (inputs_by_storage_.contains(tensor.storage().unsafeGetStorageImpl())) return;
  temporaries_.insert(tensor.storage().getWeakStorageImpl());
}

void HostInputs::note_draw(const Draw& draw) {
  if (std::ranges::count(draws_, draw.generator, &Draw::generator) == 0) draws_.push_back(draw);
}

void HostInputs::finish() {
  stop();
  std::string problem;
  if (!draws_.empty()) {
    problem = c10::str(draws_.front().operator_name, " drew random numbers on the CPU during a graph's capture, so ",
                       "every replay would repeat them. Draw them with device=\"vk\", or before the capture.");
  }
  for (const Input& input : inputs_) {
    if (!problem.empty() || has_values(input.tensor, input.values)) continue;
    problem =
        c10::str("A graph's capture changed ", describe(input.tensor), " (an argument of ", input.operator_name,
                 "), which no replay would do. Keep that tensor on the device, or change it outside the capture.");
  }
  if (problem.empty()) return;
  abandon();
  TORCH_CHECK(false, problem);
}

void HostInputs::abandon() {
  stop();
  for (const Input& input : inputs_ | std::views::reverse) {
    if (input.written) set_values(input.tensor, input.values);
  }
  for (Draw& draw : draws_) {
    const std::scoped_lock lock(draw.generator.mutex());
    draw.generator.set_state(draw.state);
  }
}

bool HostInputs::has_read_an_array() {
  bool found = false;
  Observer::for_each_watcher([&](const HostInputs& watcher) {
    found |=
        std::ranges::any_of(watcher.inputs_, [](const Input& input) { return !input.tensor.storage().resizable(); });
  });
  return found;
}

void HostInputs::check_unchanged() const {
  for (const Input& input : inputs_) {
    TORCH_CHECK(has_values(input.tensor, input.values), "This graph's capture read ", describe(input.tensor),
                " (an argument of ", input.operator_name,
                ") that has changed since, and a replay would use the old values. Keep that tensor on the device, as ",
                "a learning rate that changes must be, or upload it from pinned memory with non_blocking=True.");
  }
}

}  // namespace torch_vk
