#include "backend/lazy_clone.h"

#include <ATen/ops/_lazy_clone_native.h>
#include <c10/core/DeviceGuard.h>
#include <c10/core/impl/COW.h>
#include <c10/core/impl/COWDeleter.h>
#include <torch/library.h>

#include "backend/allocator.h"
#include "backend/device.h"
#include "backend/graph.h"
#include "backend/stream.h"
#include "backend/tensor.h"

namespace torch_vk {
namespace {

namespace cow = c10::impl::cow;
using Storage = c10::intrusive_ptr<c10::StorageImpl>;

class Sharers {
 public:
  void add(const c10::Storage& storage) {
    const std::scoped_lock lock(mutex_);
    // Only as often as the list doubles.
    if (storages_.size() == storages_.capacity())
      std::erase_if(storages_, [](const auto& weak) { return weak.expired(); });
    storages_.push_back(storage.getWeakStorageImpl());
  }

  std::vector<Storage> all() {
    const std::scoped_lock lock(mutex_);
    std::vector<Storage> found;
    std::erase_if(storages_, [&](const auto& weak) {
      const Storage& storage = found.emplace_back(weak.lock());
      return !storage || !cow::is_cow_data_ptr(storage->data_ptr());
    });
    return found;
  }

 private:
  std::mutex mutex_;
  std::vector<c10::weak_intrusive_ptr<c10::StorageImpl>> storages_;
};

Sharers* const sharers = new Sharers;  // Never destroyed: tensors may outlive this library's static objects.

// PyTorch asks a storage's allocator for the copy, without saying on which device. By then it has given up the
// storage's share of the old memory. So a failure waits for `copy_data`, which knows that memory and takes the share
// back.
struct CopyAllocator final : c10::Allocator {
  c10::DataPtr allocate(size_t size) override {
    const c10::DeviceGuard guard({kVk, device});
    try {
      return device_allocator().allocate(size);
    } catch (const c10::OutOfMemoryError&) {
      failure = std::current_exception();
      return {nullptr, {kVk, device}};
    }
  }

  void copy_data(void* target, const void* source, size_t size) const override {
    try {
      if (target == nullptr) std::rethrow_exception(std::exchange(failure, nullptr));
      device_allocator().copy_data(target, source, size);
      current_runtime_stream(device).synchronize();  // The memory's last owner may now write it, on any stream.
    } catch (...) {
      keep_share_of(source);
      throw;
    }
  }

  static void keep_share_of(const void* memory) {
    for (const Storage& storage : sharers->all()) {
      auto* shares = storage ? storage->data_ptr().cast_context<cow::COWDeleterContext>(cow::cow_deleter) : nullptr;
      if (shares != nullptr && storage->data() == memory) return shares->increment_refcount();
    }
  }

  c10::DeviceIndex device = 0;
  static inline thread_local std::exception_ptr failure;
};

c10::Allocator* copy_allocator(c10::DeviceIndex device) {
  static auto* const allocators = [] {
    auto* all = new std::array<CopyAllocator, kMaxDevices>;
    for (c10::DeviceIndex index = 0; CopyAllocator& allocator : *all) allocator.device = index++;
    return all;
  }();
  return &allocators->at(device);
}

at::Tensor lazy_clone(const at::Tensor& self) {
  c10::StorageImpl& storage = *self.storage().unsafeGetStorageImpl();
  const bool shares = cow::is_cow_data_ptr(storage.data_ptr());
  if (storage.data() == nullptr || is_bound_to_graph(storage.data()) || !(shares || make_data_simple(storage))) {
    const c10::Storage copy = bytes_of(self.storage()).clone().storage();
    return self.new_empty({0}).set_(copy, self.storage_offset(), self.sizes(), self.strides());
  }
  storage.set_allocator(copy_allocator(self.device().index()));
  at::Tensor clone = at::native::_lazy_clone(self);
  if (!shares) sharers->add(self.storage());
  sharers->add(clone.storage());
  return clone;
}

}  // namespace

void materialize_lazy_clones() {
  for (const Storage& storage : sharers->all()) {
    if (storage) storage->mutable_data();
  }
}

TORCH_LIBRARY_IMPL(aten, PrivateUse1, m) { m.impl("_lazy_clone", lazy_clone); }

}  // namespace torch_vk
