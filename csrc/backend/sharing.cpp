// Storages whose memory another process can open. torch_vk/_patches/exchange.py sends them.
#include "runtime/sharing.h"

#include "backend/allocator.h"
#include "backend/bindings.h"
#include "backend/device.h"
#include "backend/graph.h"
#include "backend/pointer.h"
#include "backend/stream.h"
#include "backend/tensor.h"

namespace torch_vk {
namespace {

// A DataPtr's context.
struct Shared {
  runtime::Allocation block;
  runtime::SharedHandle handle;
};

void release(void* shared) {
  if (!in_bad_fork()) delete static_cast<Shared*>(shared);
}

// Kernels may load a whole vector that ends past a tensor.
size_t padded(size_t bytes) {
  constexpr size_t kStep = runtime::Allocator::kAlignment;
  return (bytes + kStep - 1) / kStep * kStep;
}

c10::DataPtr open_shared(c10::Device device, size_t bytes, const runtime::SharedHandle* existing) {
  runtime::Stream& stream = current_runtime_stream(device.index());
  TORCH_CHECK(stream.device().capabilities().shared_between_processes, "A tensor on ", device,
              " cannot be shared with another process, as its driver does not offer that. Send `tensor.cpu()`, and "
              "move it there.");
  runtime::SharedMemory opened = raising_out_of_memory(
      "memory", [&] { return runtime::open_shared_memory(stream.device(), padded(bytes), existing); });
  auto* shared = new Shared{stream.device().memory().adopt(std::move(opened.memory), stream), opened.handle};
  return {pointer_to(shared->block->address(), device.index()), shared, release, device};
}

// Moves the storage of `bytes` into such memory, as the CPU's moves. Returns false if it is there already.
bool share(const at::Tensor& bytes) {
  const c10::Storage& storage = bytes.storage();
  if (storage.data_ptr().get_deleter() == release) return false;
  TORCH_CHECK(!is_bound_to_graph(storage.data()),
              "A tensor that a graph uses cannot be shared with another process. Send it before the capture, or send a "
              "clone.");
  TORCH_CHECK(storage.resizable(),
              "A tensor that does not own its memory cannot be shared with another process. Send a clone.");
  c10::DataPtr data = open_shared(storage.device(), storage.nbytes(), nullptr);
  // Any stream may have work for the old memory.
  open_device(storage.device().index()).synchronize();
  device_allocator().copy_data(data.get(), storage.data(), storage.nbytes());
  device_allocator().recordStream(storage.data_ptr(), current_stream(storage.device().index()));
  storage.set_data_ptr_noswap(std::move(data));
  return true;
}

// The descriptor, which the storage still owns, the type of memory, and the device's identity.
std::tuple<int64_t, int64_t, std::string> describe_shared(const at::Tensor& bytes) {
  const auto* shared = bytes.storage().data_ptr().cast_context<Shared>(release);
  TORCH_CHECK(shared != nullptr, "The storage is not shared");
  return {shared->handle.descriptor, shared->handle.memory_type,
          runtime::sharing_identity(open_device(bytes.device().index()))};
}

// The caller keeps its descriptor.
at::Tensor receive_shared(int64_t index, int64_t size, int64_t descriptor, int64_t memory_type,
                          const std::string& identity) {
  TORCH_CHECK(index < device_count() &&
                  identity == runtime::sharing_identity(open_device(static_cast<c10::DeviceIndex>(index))),
              "A shared tensor is on another GPU or driver than this process's vk:", index,
              ". Give both processes the same TORCH_VK_VISIBLE_DEVICES.");
  const runtime::SharedHandle handle{static_cast<int>(descriptor), static_cast<uint32_t>(memory_type)};
  c10::DataPtr data = open_shared({kVk, static_cast<c10::DeviceIndex>(index)}, size, &handle);
  return bytes_of(c10::Storage(c10::Storage::use_byte_size_t(), size, std::move(data), &device_allocator()));
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(torch_vk, m) {
  define_binding(m, "share", share);
  define_binding(m, "describe_shared", describe_shared);
  define_binding(m, "receive_shared", receive_shared);
}

}  // namespace torch_vk
