#include "runtime/sharing.h"

#include <iomanip>
#include <sstream>

#include "runtime/adapter/physical_device.h"
#include "runtime/buffer.h"
#include "runtime/error.h"

namespace torch_vk::runtime {

SharedMemory open_shared_memory(Device& device, size_t size, const SharedHandle* existing) {
  const MemoryKind kind = device.capabilities().unified_memory ? MemoryKind::unified : MemoryKind::device;
  SharedMemory shared = device.buffers().allocate_shared(size, kind, existing);
  if (!shared.memory) {
    device.memory().release_cache();
    shared = device.buffers().allocate_shared(size, kind, existing);
  }
  if (!shared.memory) throw OutOfMemory("Tried to share " + std::to_string(size) + " bytes with another process.");
  return shared;
}

std::string sharing_identity(const Device& device) {
  const auto properties = properties_of<vk::PhysicalDeviceVulkan11Properties>(device.handles().physical);
  std::ostringstream text;
  for (const auto& uuid : {properties.deviceUUID, properties.driverUUID}) {
    for (const int byte : uuid) text << std::hex << std::setfill('0') << std::setw(2) << byte;
  }
  return text.str();
}

}  // namespace torch_vk::runtime
