// An open device, with its memory and its streams.
#pragma once

#include <array>
#include <atomic>
#include <forward_list>
#include <functional>
#include <memory>
#include <mutex>

#include "runtime/allocator.h"
#include "runtime/instance.h"

namespace torch_vk::runtime {

class Buffers;
class KernelErrors;
class Stream;

class Device {
 public:
  struct Handles;

  // The default stream, a pool that is handed out in turn, as CUDA's is, and last the one that captures by default.
  static constexpr size_t kPooledStreams = 32;
  static constexpr size_t kCaptureStream = kPooledStreams + 1;
  static constexpr size_t kStreams = kCaptureStream + 1;

  explicit Device(const Adapter& adapter);
  ~Device();

  const Adapter& adapter() const { return adapter_; }
  // At first the adapter's. The reference stays valid, and its contents the same, while the device is open.
  const Capabilities& capabilities() const { return *capabilities_.load(std::memory_order_acquire); }
  // Replaces them with a changed copy, which may use no feature that the adapter's lack. Kernels are compiled anew.
  void revise(const std::function<void(Capabilities&)>& change);

  // Stream zero is the default one. Each is made at its first use.
  Stream& stream(size_t index);
  // Waits for the work of every stream.
  void synchronize();
  template <class Visit>
  void for_each_stream(Visit visit) {
    for (auto& slot : streams_) {
      if (Stream* stream = slot.load(std::memory_order_acquire)) visit(*stream);
    }
  }

  // The bytes that the driver would still give us. Where it does not say, other processes are not counted.
  size_t free_memory();
  Allocator& memory() { return memory_; }
  // Pinned memory, which transfers also stage through.
  Allocator& host_memory() { return host_memory_; }
  Allocator& argument_memory() { return argument_memory_; }

  KernelErrors& errors() const { return *errors_; }
  Handles& handles() const { return *handles_; }
  Buffers& buffers() const { return *buffers_; }

 private:
  const Adapter& adapter_;
  std::atomic<const Capabilities*> capabilities_;
  std::mutex revisions_mutex_;
  std::forward_list<Capabilities> revisions_;
  std::unique_ptr<Handles> handles_;
  std::unique_ptr<Buffers> buffers_;
  Allocator memory_;
  Allocator host_memory_;
  Allocator argument_memory_;
  std::unique_ptr<KernelErrors> errors_;
  std::mutex streams_mutex_;
  std::array<std::atomic<Stream*>, kStreams> streams_{};
};

}  // namespace torch_vk::runtime
