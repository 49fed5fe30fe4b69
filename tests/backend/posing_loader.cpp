// A Vulkan loader in front of the real one, which poses as the driver that the variable POSE_AS names:
//
//   radv                             RADV, with the real driver's heaps.
//   radv_integrated, radv_discrete   RADV with two small heaps. Like RADV, it grants more than they hold.
//   moltenvk                         MoltenVK on an Apple GPU. It aborts where MoltenVK would go wrong.
//   nvidia                           NVIDIA's driver. It aborts on a shader that it would compile wrongly.
#include <dlfcn.h>

#define VK_NO_PROTOTYPES
#include <vulkan/vulkan_core.h>

#include <algorithm>
#include <array>
#include <cstdio>
#include <cstdlib>
#include <map>
#include <mutex>
#include <set>
#include <string>

namespace {

constexpr VkDeviceSize kMiB = 1 << 20;
constexpr VkMemoryPropertyFlags kLocal = VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT;
constexpr VkMemoryPropertyFlags kMapped = VK_MEMORY_PROPERTY_HOST_VISIBLE_BIT | VK_MEMORY_PROPERTY_HOST_COHERENT_BIT;
constexpr VkMemoryPropertyFlags kCached = kMapped | VK_MEMORY_PROPERTY_HOST_CACHED_BIT;

constexpr std::array<VkMemoryHeap, 2> kHeaps{{{256 * kMiB, 0}, {512 * kMiB, VK_MEMORY_HEAP_DEVICE_LOCAL_BIT}}};
constexpr std::array<VkMemoryType, 4> kTypes{{{kLocal, 1}, {kMapped, 0}, {kLocal | kMapped, 1}, {kCached, 0}}};
// What stands in for each. Only tensors take the second, and never map it.
constexpr std::array<VkMemoryPropertyFlags, 4> kRealProperties{kLocal, kLocal, kMapped, kMapped};

const std::string pose = std::getenv("POSE_AS");
const bool is_moltenvk = pose == "moltenvk";
VkDeviceSize largest_buffer = 0;  // Zero leaves the real limit.
bool asked_for_budgets = false;
VkInstance instance = VK_NULL_HANDLE;
VkPhysicalDevice opened = VK_NULL_HANDLE;

std::mutex mutex;
std::map<VkDeviceMemory, std::pair<uint32_t, VkDeviceSize>> allocations;  // With their heaps and sizes.
std::map<VkSemaphore, uint64_t> in_flight;  // Until the host has seen that the semaphore is there.

PFN_vkVoidFunction find_real(VkInstance owner, const char* name) {
  static const auto find =
      reinterpret_cast<PFN_vkGetInstanceProcAddr>(dlsym(dlopen("libvulkan.so.1", RTLD_NOW), "vkGetInstanceProcAddr"));
  return find(owner, name);
}

#define REAL(function) reinterpret_cast<PFN_##function>(find_real(instance, #function))

void require(bool condition, const char* fault) {
  if (condition) return;
  std::fprintf(stderr, "%s: %s\n", pose.c_str(), fault);
  std::abort();
}

template <class Structure>
Structure* find_in(const void* chain, VkStructureType type) {
  auto* link = static_cast<VkBaseOutStructure*>(const_cast<void*>(chain));
  while (link != nullptr && link->sType != type) link = link->pNext;
  return reinterpret_cast<Structure*>(link);
}

#define IF_FOUND(name, Structure, TYPE) \
  if (auto* name = find_in<VkPhysicalDevice##Structure>(chain->pNext, VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_##TYPE))

VkDeviceSize usage_of(uint32_t heap) {
  const std::scoped_lock lock(mutex);
  VkDeviceSize bytes = 0;
  for (const auto& [memory, place] : allocations) bytes += place.first == heap ? place.second : 0;
  return bytes;
}

VkResult create_instance(const VkInstanceCreateInfo* info, const VkAllocationCallbacks* allocator, VkInstance* made) {
  const VkResult result = REAL(vkCreateInstance)(info, allocator, made);
  if (result == VK_SUCCESS) instance = *made;
  return result;
}

VkResult create_device(VkPhysicalDevice device, const VkDeviceCreateInfo* info, const VkAllocationCallbacks* allocator,
                       VkDevice* made) {
  opened = device;
  return REAL(vkCreateDevice)(device, info, allocator, made);
}

void get_properties(VkPhysicalDevice device, VkPhysicalDeviceProperties* properties) {
  REAL(vkGetPhysicalDeviceProperties)(device, properties);
  if (is_moltenvk) properties->vendorID = 0x106b;
  if (pose == "radv_integrated") properties->deviceType = VK_PHYSICAL_DEVICE_TYPE_INTEGRATED_GPU;
  if (pose == "radv_discrete") properties->deviceType = VK_PHYSICAL_DEVICE_TYPE_DISCRETE_GPU;
}

void get_more_properties(VkPhysicalDevice device, VkPhysicalDeviceProperties2* chain) {
  REAL(vkGetPhysicalDeviceProperties2)(device, chain);
  get_properties(device, &chain->properties);
  IF_FOUND(driver, DriverProperties, DRIVER_PROPERTIES) {
    driver->driverID = is_moltenvk ? VK_DRIVER_ID_MOLTENVK : VK_DRIVER_ID_MESA_RADV;
    if (pose == "nvidia") driver->driverID = VK_DRIVER_ID_NVIDIA_PROPRIETARY;
  }
  if (largest_buffer != 0) {
    IF_FOUND(limits, Vulkan11Properties, VULKAN_1_1_PROPERTIES) limits->maxMemoryAllocationSize = largest_buffer;
    IF_FOUND(limits, Maintenance4Properties, MAINTENANCE_4_PROPERTIES) limits->maxBufferSize = largest_buffer;
  }
  if (!is_moltenvk) return;
  IF_FOUND(floats, Vulkan12Properties, VULKAN_1_2_PROPERTIES) {
    floats->denormBehaviorIndependence = floats->roundingModeIndependence = VK_SHADER_FLOAT_CONTROLS_INDEPENDENCE_NONE;
    floats->shaderDenormPreserveFloat16 = floats->shaderDenormPreserveFloat32 = VK_FALSE;
  }
  IF_FOUND(subgroups, SubgroupSizeControlProperties, SUBGROUP_SIZE_CONTROL_PROPERTIES) {
    subgroups->minSubgroupSize = 4;
    subgroups->requiredSubgroupSizeStages = 0;
  }
}

void get_heaps(VkPhysicalDevice /*device*/, VkPhysicalDeviceMemoryProperties* memory) {
  memory->memoryHeapCount = std::ranges::copy(kHeaps, memory->memoryHeaps).out - memory->memoryHeaps;
  memory->memoryTypeCount = std::ranges::copy(kTypes, memory->memoryTypes).out - memory->memoryTypes;
}

void get_budgets(VkPhysicalDevice device, VkPhysicalDeviceMemoryProperties2* chain) {
  get_heaps(device, &chain->memoryProperties);
  IF_FOUND(budget, MemoryBudgetPropertiesEXT, MEMORY_BUDGET_PROPERTIES_EXT) {
    asked_for_budgets = true;
    for (uint32_t heap = 0; heap < kHeaps.size(); ++heap) {
      budget->heapBudget[heap] = kHeaps[heap].size;
      budget->heapUsage[heap] = usage_of(heap);
    }
  }
}

uint32_t real_type(uint32_t posed) {
  VkPhysicalDeviceMemoryProperties memory;
  REAL(vkGetPhysicalDeviceMemoryProperties)(opened, &memory);
  const auto fits = [wanted = kRealProperties[posed]](VkMemoryType type) {
    return (type.propertyFlags & wanted) == wanted;
  };
  return std::ranges::find_if(memory.memoryTypes, fits) - memory.memoryTypes;
}

void get_requirements(VkDevice device, VkBuffer buffer, VkMemoryRequirements* requirements) {
  REAL(vkGetBufferMemoryRequirements)(device, buffer, requirements);
  uint32_t posed = 0;
  for (uint32_t type = 0; type < kTypes.size(); ++type) {
    posed |= (requirements->memoryTypeBits >> real_type(type) & 1) << type;
  }
  requirements->memoryTypeBits = posed;
}

VkResult allocate(VkDevice device, const VkMemoryAllocateInfo* info, const VkAllocationCallbacks* allocator,
                  VkDeviceMemory* made) {
  require(largest_buffer == 0 || info->allocationSize <= largest_buffer, "an allocation is past the limit");
  VkMemoryAllocateInfo real = *info;
  real.memoryTypeIndex = real_type(info->memoryTypeIndex);
  const VkResult result = REAL(vkAllocateMemory)(device, &real, allocator, made);
  const std::scoped_lock lock(mutex);
  if (result == VK_SUCCESS) allocations[*made] = {kTypes[info->memoryTypeIndex].heapIndex, info->allocationSize};
  return result;
}

void free_memory(VkDevice device, VkDeviceMemory memory, const VkAllocationCallbacks* allocator) {
  const std::scoped_lock lock(mutex);
  allocations.erase(memory);
  REAL(vkFreeMemory)(device, memory, allocator);
}

VkResult submit(VkQueue queue, uint32_t count, const VkSubmitInfo* info, VkFence fence) {
  const std::scoped_lock lock(mutex);
  const auto* tickets =
      find_in<VkTimelineSemaphoreSubmitInfo>(info->pNext, VK_STRUCTURE_TYPE_TIMELINE_SEMAPHORE_SUBMIT_INFO);
  in_flight[info->pSignalSemaphores[0]] = tickets->pSignalSemaphoreValues[0];
  return REAL(vkQueueSubmit)(queue, count, info, fence);
}

VkResult read_semaphore(VkDevice device, VkSemaphore semaphore, uint64_t* value) {
  const VkResult result = REAL(vkGetSemaphoreCounterValue)(device, semaphore, value);
  const std::scoped_lock lock(mutex);
  if (result == VK_SUCCESS && in_flight[semaphore] <= *value) in_flight.erase(semaphore);
  return result;
}

// With two devices open, this lets the other's work pass for done.
VkResult wait_until_idle(VkDevice device) {
  const VkResult result = REAL(vkDeviceWaitIdle)(device);
  const std::scoped_lock lock(mutex);
  in_flight.clear();
  return result;
}

void destroy_buffer(VkDevice device, VkBuffer buffer, const VkAllocationCallbacks* allocator) {
  const std::scoped_lock lock(mutex);
  require(in_flight.empty(), "a buffer was destroyed while work was in flight");
  REAL(vkDestroyBuffer)(device, buffer, allocator);
}

VkResult create_shader(VkDevice device, const VkShaderModuleCreateInfo* info, const VkAllocationCallbacks* allocator,
                       VkShaderModule* made) {
  constexpr uint32_t kOpDecorate = 71, kNoContraction = 42, kOpFAdd = 129, kOpFSub = 131, kOpFMul = 133;
  std::set<uint32_t> precise;
  for (const uint32_t* words = info->pCode + 5; words < info->pCode + info->codeSize / 4; words += words[0] >> 16) {
    const uint32_t opcode = words[0] & 0xffff;
    if (opcode == kOpDecorate && words[2] == kNoContraction) precise.insert(words[1]);
    const bool is_arithmetic = opcode == kOpFAdd || opcode == kOpFSub || opcode == kOpFMul;
    require(!is_arithmetic || !precise.contains(words[2]), "a shader has precise arithmetic");
  }
  return REAL(vkCreateShaderModule)(device, info, allocator, made);
}

VkResult create_nvidia_shader(VkDevice device, const VkShaderModuleCreateInfo* info,
                              const VkAllocationCallbacks* allocator, VkShaderModule* made) {
  constexpr uint32_t kOpTypeInt = 21, kOpUDiv = 134, kOpSMod = 139, kOpBitwiseXor = 198;
  std::set<uint32_t> wide_types, bare_results;
  for (const uint32_t* words = info->pCode + 5; words < info->pCode + info->codeSize / 4; words += words[0] >> 16) {
    const uint32_t opcode = words[0] & 0xffff;
    if (opcode == kOpTypeInt && words[2] == 64) wide_types.insert(words[1]);
    if (opcode >= kOpUDiv && opcode <= kOpSMod && wide_types.contains(words[1])) bare_results.insert(words[2]);
    if (opcode == kOpBitwiseXor) bare_results.erase(words[3]);
  }
  require(bare_results.empty(), "a shader uses the result of a 64-bit division as it is");
  return REAL(vkCreateShaderModule)(device, info, allocator, made);
}

PFN_vkVoidFunction find_for_device(VkDevice device, const char* name);

PFN_vkVoidFunction replacement(const char* name) {
  using Functions = std::map<std::string, PFN_vkVoidFunction>;
  const auto erased = [](auto* function) { return reinterpret_cast<PFN_vkVoidFunction>(function); };
  static const Functions common{{"vkCreateInstance", erased(create_instance)},
                                {"vkCreateDevice", erased(create_device)},
                                {"vkGetDeviceProcAddr", erased(find_for_device)},
                                {"vkGetPhysicalDeviceProperties", erased(get_properties)},
                                {"vkGetPhysicalDeviceProperties2", erased(get_more_properties)}};
  static const Functions heaps{{"vkGetPhysicalDeviceMemoryProperties", erased(get_heaps)},
                               {"vkGetPhysicalDeviceMemoryProperties2", erased(get_budgets)},
                               {"vkGetBufferMemoryRequirements", erased(get_requirements)},
                               {"vkAllocateMemory", erased(allocate)},
                               {"vkFreeMemory", erased(free_memory)}};
  static const Functions moltenvk{{"vkQueueSubmit", erased(submit)},
                                  {"vkGetSemaphoreCounterValue", erased(read_semaphore)},
                                  {"vkDeviceWaitIdle", erased(wait_until_idle)},
                                  {"vkDestroyBuffer", erased(destroy_buffer)},
                                  {"vkCreateShaderModule", erased(create_shader)}};
  static const Functions nvidia{{"vkCreateShaderModule", erased(create_nvidia_shader)}};
  static const std::map<std::string, const Functions*> by_pose{
      {"moltenvk", &moltenvk}, {"nvidia", &nvidia}, {"radv", &common}};
  for (const Functions* functions : {&common, by_pose.contains(pose) ? by_pose.at(pose) : &heaps}) {
    if (const auto found = functions->find(name); found != functions->end()) return found->second;
  }
  return nullptr;
}

PFN_vkVoidFunction find_for_device(VkDevice device, const char* name) {
  const PFN_vkVoidFunction function = replacement(name);
  return function != nullptr ? function : REAL(vkGetDeviceProcAddr)(device, name);
}

}  // namespace

extern "C" {

PFN_vkVoidFunction vkGetInstanceProcAddr(VkInstance owner, const char* name) {
  const PFN_vkVoidFunction function = replacement(name);
  return function != nullptr ? function : find_real(owner, name);
}

void limit_buffers(int mebibytes) { largest_buffer = mebibytes * kMiB; }
int was_asked_for_budgets() { return asked_for_budgets; }
int mebibytes_in_heap(int heap) { return static_cast<int>(usage_of(heap) / kMiB); }
}
