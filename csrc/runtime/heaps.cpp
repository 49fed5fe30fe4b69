#include "runtime/heaps.h"

#include <algorithm>
#include <functional>
#include <numeric>
#include <optional>

namespace torch_vk::runtime {
namespace {

using Flag = vk::MemoryPropertyFlagBits;

// A type of memory must have these properties, and lie in this heap if one is named.
struct Preference {
  vk::MemoryPropertyFlags properties;
  std::optional<uint32_t> heap;
};

// A driver may grant more than its budget, and then pages memory out or starves the desktop that shares it.
size_t budget_of(const Device::Handles& handles, uint32_t heap) {
  if (!handles.reports_budget) return handles.physical.getMemoryProperties().memoryHeaps[heap].size;
  using Memory = vk::PhysicalDeviceMemoryProperties2;
  using Budget = vk::PhysicalDeviceMemoryBudgetPropertiesEXT;
  const auto properties = handles.physical.getMemoryProperties2<Memory, Budget>();
  const auto& budget = properties.get<Budget>();
  const vk::DeviceSize limit =
      std::min(properties.get<Memory>().memoryProperties.memoryHeaps[heap].size, budget.heapBudget[heap]);
  return limit - std::min(limit, budget.heapUsage[heap]);
}

// Best first.
std::vector<Preference> preferences(const Device::Handles& handles, size_t size, MemoryKind kind) {
  const auto mapped = Flag::eHostVisible | Flag::eHostCoherent;
  if (kind == MemoryKind::host) return {{mapped | Flag::eHostCached}, {mapped}};
  if (kind == MemoryKind::arguments) return {{mapped | Flag::eDeviceLocal}, {mapped}};
  const auto properties = kind == MemoryKind::unified ? mapped | Flag::eHostCached : vk::MemoryPropertyFlags{};
  std::vector<Preference> roomy;
  for (const uint32_t heap : handles.tensor_heaps) {
    if (size <= budget_of(handles, heap)) roomy.push_back({properties, heap});
  }
  return roomy;
}

}  // namespace

std::vector<uint32_t> choose_tensor_heaps(const vk::raii::PhysicalDevice& device) {
  const auto memory = device.getMemoryProperties();
  std::vector<uint32_t> heaps(memory.memoryHeapCount);
  std::iota(heaps.begin(), heaps.end(), 0);
  std::ranges::stable_sort(heaps, std::greater(), [&](uint32_t index) {
    const vk::MemoryHeap& heap = memory.memoryHeaps[index];
    return std::pair(static_cast<bool>(heap.flags & vk::MemoryHeapFlagBits::eDeviceLocal), heap.size);
  });
  if (device.getProperties().deviceType != vk::PhysicalDeviceType::eIntegratedGpu) heaps.resize(1);
  return heaps;
}

size_t tensor_budget(const Device::Handles& handles) {
  size_t bytes = 0;
  for (const uint32_t heap : handles.tensor_heaps) bytes += budget_of(handles, heap);
  return bytes;
}

TypedMemory allocate_of_type(const Device::Handles& handles, size_t size, uint32_t type, const void* next) {
  const vk::MemoryAllocateFlagsInfo addressable{.pNext = next, .flags = vk::MemoryAllocateFlagBits::eDeviceAddress};
  try {
    return {{handles.device, {.pNext = &addressable, .allocationSize = size, .memoryTypeIndex = type}}, type};
  } catch (const vk::OutOfDeviceMemoryError&) {
    return {nullptr};
  } catch (const vk::OutOfHostMemoryError&) {
    return {nullptr};
  }
}

TypedMemory allocate_memory(const Device::Handles& handles, const vk::MemoryRequirements& requirements, MemoryKind kind,
                            const void* next) {
  const auto memory = handles.physical.getMemoryProperties();
  for (const auto& [properties, heap] : preferences(handles, requirements.size, kind)) {
    // Vulkan lists the plainer of two types first, so only the first match is tried.
    for (uint32_t index = 0; index < memory.memoryTypeCount; ++index) {
      const vk::MemoryType& type = memory.memoryTypes[index];
      if ((requirements.memoryTypeBits >> index & 1) == 0 || (type.propertyFlags & properties) != properties) continue;
      if ((heap && *heap != type.heapIndex) || requirements.size > memory.memoryHeaps[type.heapIndex].size) continue;
      TypedMemory allocated = allocate_of_type(handles, requirements.size, index, next);
      if (*allocated.memory) return allocated;
      break;
    }
  }
  return {nullptr};
}

}  // namespace torch_vk::runtime
