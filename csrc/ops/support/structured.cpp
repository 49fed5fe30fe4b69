#include "ops/support/structured.h"

#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/native/Resize.h>
#include <ATen/ops/empty_like.h>

#include "backend/overlap.h"
#include "backend/tensor.h"
#include "ops/support/overlap_guard.h"

namespace torch_vk::ops {

void check_same_device(std::string_view name, std::initializer_list<const at::TensorBase*> tensors) {
  const at::TensorBase* first = nullptr;
  for (const at::TensorBase* tensor : tensors) {
    if (tensor == nullptr || !tensor->defined()) continue;
    if (first == nullptr) first = tensor;
    TORCH_CHECK(tensor->device() == first->device(), name,
                ": Expected all tensors to be on the same device, but found ", first->device(), " and ",
                tensor->device());
  }
}

namespace detail {

void Outputs::see(const at::Tensor& tensor) {
  if (!tensor.defined()) return;
  if (form_ != Form::functional)
    inputs_.push_back({tensor.unsafeGetTensorImpl(), iterates_ || (updates_first_ && inputs_.empty())});
  if (iterates_) return;
  check_same_device(name_, {first_seen_, &tensor});
  first_seen_ = &tensor;
}

void Outputs::see(const at::ITensorListRef& tensors) {
  if (form_ == Form::functional) return;
  for (const at::Tensor& tensor : tensors) inputs_.push_back({tensor.unsafeGetTensorImpl(), /*in_step=*/false});
}

void Outputs::see(const c10::List<std::optional<at::Tensor>>& tensors) {
  if (form_ == Form::functional) return;
  // An iterator with a list of indices gathers, so it reads nothing in step.
  for (Input& input : inputs_) input.in_step = false;
  for (const std::optional<at::Tensor> tensor : tensors) {
    if (tensor && tensor->defined()) inputs_.push_back({tensor->unsafeGetTensorImpl(), /*in_step=*/false});
  }
}

bool Outputs::separate_given() {
  bool made_any = false;
  for (size_t index = 0; index < kCapacity && given_[index] != nullptr; ++index) {
    if (made_[index].defined()) continue;
    const at::Tensor& given = *given_[index];
    const auto races_input = [&](const Input& input) {
      return may_race(*given.unsafeGetTensorImpl(), *input.tensor,
                      input.in_step ? Reading::in_step : Reading::anywhere);
    };
    const auto races_output = [&](const at::Tensor* other) { return may_race(given, *other, Reading::anywhere); };
    if (may_overlap_itself(*given.unsafeGetTensorImpl()) || std::ranges::any_of(inputs_, races_input) ||
        std::any_of(given_.data(), &given_[index], races_output)) {
      made_[index] = at::empty_like(given);
      made_any = true;
    }
  }
  return made_any;
}

void Outputs::set(int64_t index, c10::IntArrayRef sizes, c10::IntArrayRef strides, const at::TensorOptions& options,
                  bool exact) {
  TORCH_CHECK(options.device().type() == kVk, name_,
              ": Expected all tensors to be on the same device, but found vk and ", options.device());
  const auto make = [&] {
    made_[index] = strides.empty() ? empty(sizes, options) : empty_strided(sizes, strides, options);
  };
  if (form_ == Form::functional) return make();

  const at::Tensor& given = *given_[index];
  TORCH_CHECK(given.dtype() == options.dtype(), name_, ": Expected out tensor to have dtype ", options.dtype(),
              ", but got ", given.dtype(), " instead");
  TORCH_CHECK(given.device() == options.device(), name_, ": Expected out tensor to have device ", options.device(),
              ", but got ", given.device(), " instead");
  if (form_ == Form::in_place) {
    TORCH_CHECK(given.sizes() == sizes, name_, ": Bad in-place call: input tensor size ", given.sizes(),
                " and output tensor size ", sizes, " should match");
  } else if (given.sizes() != sizes &&
             std::ranges::find(inputs_, given.unsafeGetTensorImpl(), &Input::tensor) != inputs_.end()) {
    return make();  // An input keeps its shape until it has been read.
  } else if (at::native::resize_output(given, sizes)) {
    if (!strides.empty()) {
      given.as_strided_(sizes, strides);
    } else if (const auto format = options.memory_format_opt()) {
      given.unsafeGetTensorImpl()->empty_tensor_restride(*format);
    }
  }
  if (exact && given.strides() != strides) make();
}

void Outputs::finish() const {
  for (size_t index = 0; index < kCapacity; ++index) {
    if (!made_[index].defined()) continue;
    at::native::resize_output(*given_[index], made_[index].sizes());
    given_[index]->copy_(made_[index]);
  }
}

std::string in_place_name(std::string_view name) {
  const size_t dot = std::min(name.find('.'), name.size());
  const std::string base = std::string(name.substr(0, dot)) + "_";
  const std::string overload(name.substr(std::min(dot + 1, name.size())));
  const bool exists = c10::Dispatcher::singleton().findSchema({"aten::" + base, overload}).has_value();
  return exists ? base + std::string(name.substr(dot)) : "";
}

void mark_guarded(const char* out_name, const std::string& in_place_name) {
  exempt_from_overlap_guard(out_name);
  if (!in_place_name.empty()) exempt_from_overlap_guard(in_place_name);
}

}  // namespace detail
}  // namespace torch_vk::ops
