// Making, resizing, viewing, copying and filling tensors.
#include "backend/tensor.h"

#include <ATen/Context.h>
#include <ATen/EmptyTensor.h>
#include <ATen/native/Resize.h>
#include <ATen/native/ResizeCommon.h>
#include <ATen/native/TensorFactories.h>
#include <ATen/ops/_reshape_alias_native.h>
#include <ATen/ops/as_strided_native.h>
#include <ATen/ops/is_set_to_native.h>
#include <ATen/ops/set_native.h>
#include <ATen/ops/unfold_native.h>
#include <ATen/ops/view_as_complex_native.h>
#include <ATen/ops/view_as_real_native.h>
#include <ATen/ops/view_native.h>
#include <torch/library.h>

#include "backend/allocator.h"
#include "backend/device.h"
#include "backend/overlap.h"
#include "kernels/copy/copy.h"

namespace torch_vk::ops {
namespace {

using at::Tensor;
using c10::IntArrayRef;

at::TensorOptions dense_options(std::optional<at::ScalarType> dtype, std::optional<at::Layout> layout,
                                std::optional<at::Device> device, std::optional<bool> pin_memory) {
  TORCH_CHECK_NOT_IMPLEMENTED(c10::layout_or_default(layout) == at::kStrided, "\"vk\" has only dense tensors");
  TORCH_CHECK(!c10::pinned_memory_or_default(pin_memory), "Only dense CPU tensors can be pinned");
  return at::TensorOptions(device.value_or(kVk)).dtype(c10::dtype_or_default(dtype));
}

bool fills_uninitialized_memory() {
  return at::globalContext().deterministicAlgorithms() && at::globalContext().deterministicFillUninitializedMemory();
}

Tensor poisoned_if_asked(Tensor tensor) {
  if (fills_uninitialized_memory()) at::native::fill_empty_deterministic_(tensor);
  return tensor;
}

Tensor empty_memory_format(IntArrayRef sizes, std::optional<at::ScalarType> dtype, std::optional<at::Layout> layout,
                           std::optional<at::Device> device, std::optional<bool> pin_memory,
                           std::optional<at::MemoryFormat> format) {
  return poisoned_if_asked(empty(sizes, dense_options(dtype, layout, device, pin_memory).memory_format(format)));
}

Tensor empty_with_strides(IntArrayRef sizes, IntArrayRef strides, std::optional<at::ScalarType> dtype,
                          std::optional<at::Layout> layout, std::optional<at::Device> device,
                          std::optional<bool> pin_memory) {
  return poisoned_if_asked(empty_strided(sizes, strides, dense_options(dtype, layout, device, pin_memory)));
}

// A tensor of zeros with no memory, which autograd uses for gradients that it knows to be zero.
Tensor efficient_zeros(IntArrayRef sizes, std::optional<at::ScalarType> dtype, std::optional<at::Layout> /*layout*/,
                       std::optional<at::Device> device, std::optional<bool> /*pin_memory*/) {
  at::native::ZeroTensorAllocator allocator(c10::Device(kVk, resolve_device(device.value_or(kVk).index())));
  const c10::DispatchKeySet keys{c10::DispatchKey::PrivateUse1, c10::DispatchKey::ZeroTensor};
  return at::detail::empty_generic(sizes, &allocator, keys, c10::dtype_or_default(dtype), std::nullopt);
}

const Tensor& resize_(const Tensor& self, IntArrayRef sizes, std::optional<at::MemoryFormat> format) {
  TORCH_CHECK(format != at::MemoryFormat::Preserve, "Unsupported memory format", at::MemoryFormat::Preserve);
  const auto old_bytes = static_cast<int64_t>(self.storage().nbytes());
  resize(*self.unsafeGetTensorImpl(), sizes, std::nullopt);
  if (format) self.unsafeGetTensorImpl()->empty_tensor_restride(*format);
  if (fills_uninitialized_memory()) at::native::fill_resize_deterministic_(self, old_bytes);
  return self;
}

Tensor& set_storage(Tensor& self, at::Storage storage, int64_t offset, IntArrayRef sizes, IntArrayRef strides) {
  at::native::checkSetStorage(self, std::move(storage), offset, sizes, strides);
  self.unsafeGetTensorImpl()->set_storage_offset(offset);
  resize(*self.unsafeGetTensorImpl(), sizes,
         strides.data() != nullptr ? at::OptionalIntArrayRef(strides) : std::nullopt);
  return self;
}

Tensor& set_empty(Tensor& self) { return set_storage(self, empty({0}, self.options()).storage(), 0, {0}, {}); }

Tensor copy_from(const Tensor& source, const Tensor& target, bool non_blocking) {
  kernels::copy(target, source, non_blocking);
  return target;
}

Tensor copy_from_and_resize(const Tensor& source, const Tensor& target) {
  return copy_from(source, target.resize_(source.sizes()), false);
}

at::Scalar local_scalar_dense(const Tensor& self) {
  TORCH_CHECK(self.numel() > 0, "_local_scalar_dense: Empty tensor not supported");
  const Tensor number = at::detail::empty_cpu({}, self.scalar_type());
  kernels::copy(number, self.dim() == 0 ? self : self.as_strided({}, {}));
  return number.item();
}

Tensor& fill_scalar(Tensor& self, const at::Scalar& value) {
  kernels::fill(self, value);
  return self;
}

Tensor& fill_tensor(Tensor& self, const Tensor& value) {
  TORCH_CHECK(value.dim() == 0, "fill_ only supports 0-dimension value tensor but got tensor with ", value.dim(),
              " dimensions.");
  if (value.device() != self.device()) return fill_scalar(self, value.item());
  // Unlike a copy, a fill may write to an expanded tensor, and may read the value from the tensor that it fills.
  Tensor target = self;
  for (int64_t dim = 0; dim < self.dim(); ++dim) {
    if (self.stride(dim) == 0 && self.size(dim) > 1) target = target.narrow(dim, 0, 1);
  }
  kernels::copy(target, may_race(target, value, Reading::anywhere) ? value.clone() : value);
  return self;
}

Tensor& zero_(Tensor& self) { return fill_scalar(self, 0); }

void record_stream(Tensor& self, at::Stream stream) {
  device_allocator().recordStream(self.storage().data_ptr(), stream);
}

// `Module.to` keeps a shared parameter shared only if it may swap the data in place.
bool has_compatible_shallow_copy_type(const Tensor& self, const Tensor& from) {
  const auto is_plain = [](const Tensor& tensor) {
    const bool subclass = tensor.key_set().has_any(c10::python_ks);
    return (tensor.is_cpu() || tensor.is_privateuseone()) && tensor.layout() == at::kStrided &&
           !tensor.is_quantized() && !tensor.is_nested() && !subclass;
  };
  return (is_plain(self) && is_plain(from)) ||
         self.unsafeGetTensorImpl()->has_compatible_shallow_copy_type(from.key_set());
}

}  // namespace

TORCH_LIBRARY_IMPL(aten, PrivateUse1, m) {
  m.impl("empty.memory_format", empty_memory_format);
  m.impl("empty_strided", empty_with_strides);
  m.impl("_efficientzerotensor", efficient_zeros);
  m.impl("resize_", resize_);
  m.impl("set_", set_empty);
  m.impl("set_.source_Storage", static_cast<Tensor& (*)(Tensor&, at::Storage)>(at::native::set_));
  m.impl("set_.source_Storage_storage_offset", set_storage);
  m.impl("set_.source_Tensor", at::native::set_tensor_);
  m.impl("is_set_to", at::native::is_set_to);
  m.impl("record_stream", record_stream);
  m.impl("_has_compatible_shallow_copy_type", has_compatible_shallow_copy_type);

  m.impl("as_strided", at::native::as_strided_tensorimpl);
  m.impl("view", at::native::view);
  m.impl("_reshape_alias", at::native::_reshape_alias);
  m.impl("unfold", at::native::unfold);
  m.impl("view_as_real", at::native::view_as_real);
  m.impl("view_as_complex", at::native::view_as_complex);

  m.impl("_copy_from", copy_from);
  m.impl("_copy_from_and_resize", copy_from_and_resize);
  m.impl("_local_scalar_dense", local_scalar_dense);
  m.impl("fill_.Scalar", fill_scalar);
  m.impl("fill_.Tensor", fill_tensor);
  m.impl("zero_", zero_);
}

// The copy honours the lazy bits itself. Resolving them first would copy, and so recurse.
TORCH_LIBRARY_IMPL(aten, Conjugate, m) { m.impl("_copy_from", torch::CppFunction::makeFallthrough()); }
TORCH_LIBRARY_IMPL(aten, Negative, m) { m.impl("_copy_from", torch::CppFunction::makeFallthrough()); }

}  // namespace torch_vk::ops
