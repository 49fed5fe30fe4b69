#include "backend/tensor.h"

#include <ATen/EmptyTensor.h>
#include <c10/core/DeviceGuard.h>

#include "backend/allocator.h"
#include "backend/device.h"
#include "backend/pointer.h"
#include "backend/stream.h"
#include "runtime/counters.h"

namespace torch_vk {
namespace {

constexpr c10::DispatchKeySet kKeys(c10::DispatchKey::PrivateUse1);

// The allocator serves the current device.
c10::OptionalDeviceGuard switch_to(c10::Device device) {
  TORCH_INTERNAL_ASSERT(device.type() == kVk, "Expected a \"vk\" device, but got ", device);
  const bool other = device.has_index() && device.index() != current_device();
  return c10::OptionalDeviceGuard(other ? std::optional(device) : std::nullopt);
}

// Takes the memory that carries kernels' arguments, which has no limit and no statistics.
struct UnobservedAllocator final : c10::Allocator {
  c10::DataPtr allocate(size_t size) override {
    const c10::Device device(kVk, current_device());
    runtime::Stream& stream = current_runtime_stream(device.index());
    runtime::Allocator& memory = stream.device().argument_memory();
    runtime::Block* block = raising_out_of_memory("memory", [&] { return memory.allocate(size, nullptr).release(); });
    memory.record_use(*block, stream);
    const auto free = [](void* context) { runtime::FreeBlock()(static_cast<runtime::Block*>(context)); };
    return {pointer_to(block->address(), device.index()), block, free, device};
  }

  void copy_data(void* target, const void* source, size_t size) const override {
    device_allocator().copy_data(target, source, size);
  }
};

c10::Allocator* allocator() {
  static auto* const unobserved = new UnobservedAllocator;
  if (runtime::unobserved) return unobserved;
  return &device_allocator();
}

}  // namespace

at::Tensor empty(c10::IntArrayRef sizes, const at::TensorOptions& options) {
  const auto guard = switch_to(options.device());
  return at::detail::empty_generic(sizes, allocator(), kKeys, options.dtype().toScalarType(),
                                   options.memory_format_opt());
}

at::Tensor empty_strided(c10::IntArrayRef sizes, c10::IntArrayRef strides, const at::TensorOptions& options) {
  const auto guard = switch_to(options.device());
  return at::detail::empty_strided_generic(sizes, strides, allocator(), kKeys, options.dtype().toScalarType());
}

at::Tensor bytes_of(const c10::Storage& storage) {
  at::Tensor bytes = at::detail::make_tensor<c10::TensorImpl>(
      c10::Storage(storage), c10::DispatchKeySet(c10::DispatchKey::PrivateUse1), caffe2::TypeMeta::Make<uint8_t>());
  bytes.unsafeGetTensorImpl()->set_sizes_contiguous(static_cast<int64_t>(storage.nbytes()));
  return bytes;
}

void resize(c10::TensorImpl& tensor, c10::IntArrayRef sizes, at::OptionalIntArrayRef strides) {
  if (tensor.sizes() == sizes && (!strides || tensor.strides() == *strides)) return;
  at::detail::check_size_nonnegative(sizes);
  const size_t itemsize = tensor.dtype().itemsize();
  const size_t bytes = strides ? at::detail::computeStorageNbytes(sizes, *strides, itemsize, tensor.storage_offset())
                               : at::detail::computeStorageNbytesContiguous(sizes, itemsize, tensor.storage_offset());
  // The storage grows first, so that running out of memory leaves the tensor as it was.
  c10::StorageImpl& storage = *tensor.unsafe_storage().unsafeGetStorageImpl();
  if (c10::multiply_integers(sizes) > 0 && bytes > storage.nbytes()) resize_storage(storage, bytes);
  strides ? tensor.set_sizes_and_strides(sizes, *strides) : tensor.set_sizes_contiguous(sizes);
}

}  // namespace torch_vk
