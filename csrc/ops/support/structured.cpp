#include "ops/support/structured.h"

#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/native/Resize.h>

#include "backend/tensor.h"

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
  check_same_device(name_, {first_seen_, &tensor});
  first_seen_ = &tensor;
}

void Outputs::set(int64_t index, c10::IntArrayRef sizes, c10::IntArrayRef strides, const at::TensorOptions& options,
                  bool exact) {
  TORCH_CHECK(options.device().type() == kVk, name_,
              ": Expected all tensors to be on the same device, but found vk and ", options.device());
  if (form_ == Form::functional) {
    made_[index] = strides.empty() ? empty(sizes, options) : empty_strided(sizes, strides, options);
    return;
  }

  const at::Tensor& given = *given_[index];
  TORCH_CHECK(given.dtype() == options.dtype(), name_, ": Expected out tensor to have dtype ", options.dtype(),
              ", but got ", given.dtype(), " instead");
  TORCH_CHECK(given.device() == options.device(), name_, ": Expected out tensor to have device ", options.device(),
              ", but got ", given.device(), " instead");
  if (form_ == Form::in_place) {
    TORCH_CHECK(given.sizes() == sizes, name_, ": Bad in-place call: input tensor size ", given.sizes(),
                " and output tensor size ", sizes, " should match");
  } else if (at::native::resize_output(given, sizes)) {
    if (!strides.empty()) {
      given.as_strided_(sizes, strides);
    } else if (const auto format = options.memory_format_opt()) {
      given.unsafeGetTensorImpl()->empty_tensor_restride(*format);
    }
  }
  if (exact && given.strides() != strides) made_[index] = empty_strided(sizes, strides, options);
}

void Outputs::finish() const {
  for (size_t index = 0; index < kCapacity; ++index) {
    if (made_[index].defined()) given_[index]->copy_(made_[index]);
  }
}

std::string in_place_name(std::string_view name) {
  const size_t dot = std::min(name.find('.'), name.size());
  const std::string base = std::string(name.substr(0, dot)) + "_";
  const std::string overload(name.substr(std::min(dot + 1, name.size())));
  const bool exists = c10::Dispatcher::singleton().findSchema({"aten::" + base, overload}).has_value();
  return exists ? base + std::string(name.substr(dot)) : "";
}

}  // namespace detail
}  // namespace torch_vk::ops
