// The hooks through which ATen's device-independent code reaches this backend.
#include <ATen/Context.h>
#include <ATen/detail/PrivateUse1HooksInterface.h>

#include "backend/allocator.h"
#include "backend/device.h"
#include "backend/generator.h"
#include "backend/pointer.h"

namespace torch_vk {
namespace {

struct Hooks final : at::PrivateUse1HooksInterface {
  bool isBuilt() const override { return true; }
  bool isAvailable() const override { return device_count() > 0; }
  bool hasPrimaryContext(c10::DeviceIndex device) const override { return device_if_open(device) != nullptr; }
  c10::DeviceIndex deviceCount() const override { return device_count(); }
  at::Device getDeviceFromPtr(void* data) const override { return {kVk, device_index_of(data)}; }

  const at::Generator& getDefaultGenerator(c10::DeviceIndex device) const override { return default_generator(device); }
  at::Generator getNewGenerator(c10::DeviceIndex device) const override { return make_generator(device); }

  // Beside CUDA, a factory's `pin_memory=True` takes CUDA's memory, and DDP asserts that the result is pinned.
  bool isPinnedPtr(const void* data) const override {
    return is_pinned(data) || at::globalContext().isPinnedPtr(data, c10::kCUDA);
  }
  at::Allocator* getPinnedMemoryAllocator() const override { return &pinned_allocator(); }
  void resizePrivateUse1Bytes(const c10::Storage& storage, size_t bytes) const override {
    resize_storage(*storage.unsafeGetStorageImpl(), bytes);
  }
};

[[maybe_unused]] const bool registered = [] {
  at::RegisterPrivateUse1HooksInterface(new Hooks);
  // Until then ATen takes no memory for pinned, and beside CUDA nothing else makes this call. It starts no driver.
  at::globalContext().lazyInitDevice(kVk);
  return true;
}();

}  // namespace
}  // namespace torch_vk
