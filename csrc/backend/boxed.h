// What kernels that serve operators of any signature need to know of their arguments.
#pragma once

#include <ATen/core/function_schema.h>
#include <ATen/core/ivalue.h>
#include <c10/util/FunctionRef.h>

namespace torch_vk {

// Batch norm's schemas do not say that it updates its running statistics.
inline bool is_written(const c10::Argument& argument) {
  if (argument.alias_info() != nullptr) return argument.alias_info()->isWrite();
  return argument.name() == "running_mean" || argument.name() == "running_var";
}

// Visits every defined tensor of `value`, in lists too.
inline void for_each_tensor(const c10::IValue& value, c10::function_ref<void(const at::Tensor&)> visit) {
  if (value.isTensor() && value.toTensor().defined()) return visit(value.toTensor());
  if (!value.isList()) return;
  for (const c10::IValue& item : value.toListRef()) for_each_tensor(item, visit);
}

// `value` with every defined tensor, in lists too, replaced by what `replace` makes of it.
inline c10::IValue map_tensors(const c10::IValue& value, c10::function_ref<at::Tensor(const at::Tensor&)> replace) {
  if (value.isTensor() && value.toTensor().defined()) return replace(value.toTensor());
  if (!value.isList()) return value;
  c10::impl::GenericList list(value.toList().elementType());
  for (const c10::IValue& item : value.toListRef()) list.push_back(map_tensors(item, replace));
  return list;
}

}  // namespace torch_vk
