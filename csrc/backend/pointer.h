// A tensor's data pointer is its buffer device address, with a tag for the device in the high bits.
// The tag keeps two devices' addresses apart, and makes a stray read by the host fault.
#pragma once

#include <c10/core/Device.h>

#include "runtime/address.h"

namespace torch_vk {

using runtime::Address;

// Drivers hand out addresses of at most 49 bits, and some extend the sign.
constexpr int kAddressBits = 52;

inline Address address_of(const void* pointer) {
  constexpr int kTagBits = 64 - kAddressBits;
  return static_cast<Address>(static_cast<int64_t>(reinterpret_cast<uint64_t>(pointer) << kTagBits) >> kTagBits);
}

// Negative for a pointer into host memory.
inline c10::DeviceIndex device_index_of(const void* pointer) {
  return static_cast<c10::DeviceIndex>((reinterpret_cast<uint64_t>(pointer) >> kAddressBits) - 1);
}

inline void* pointer_to(Address address, c10::DeviceIndex device) {
  const uint64_t tag = static_cast<uint64_t>(device + 1) << kAddressBits;
  return reinterpret_cast<void*>((address & ((uint64_t{1} << kAddressBits) - 1)) | tag);
}

}  // namespace torch_vk
