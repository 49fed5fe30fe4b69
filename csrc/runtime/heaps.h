// Chooses among a device's heaps and types of memory, and says how much is left in them.
#pragma once

#include <vector>

#include "runtime/handles.h"

namespace torch_vk::runtime {

enum class MemoryKind : uint8_t {
  device,     // Holds tensors.
  unified,    // Holds tensors, and is mapped.
  host,       // Quick for the host to read and write.
  arguments,  // Written once by the host, read by every group of a kernel.
};

inline bool holds_tensors(MemoryKind kind) { return kind == MemoryKind::device || kind == MemoryKind::unified; }

// The heaps that may hold tensors, best first. All of an integrated GPU's heaps are the same memory, of which a driver
// may call as little as 256 MiB the device's own. Any other GPU gets only the largest heap of its own: it would read
// the host's over the bus, tens of times slower.
std::vector<uint32_t> choose_tensor_heaps(const vk::raii::PhysicalDevice& device);

// What is left of the driver's budget for those heaps. Where it reports none, that is their size.
size_t tensor_budget(const Device::Handles& handles);

struct TypedMemory {
  vk::raii::DeviceMemory memory;
  uint32_t type = 0;
};

// The memory is null when the driver has none left. `next` extends the request.
TypedMemory allocate_of_type(const Device::Handles& handles, size_t size, uint32_t type, const void* next);

// Chooses the type, and also refuses a tensor that would exceed the budget.
TypedMemory allocate_memory(const Device::Handles& handles, const vk::MemoryRequirements& requirements, MemoryKind kind,
                            const void* next = nullptr);

}  // namespace torch_vk::runtime
