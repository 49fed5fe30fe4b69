// How many Xe cores an Intel GPU has, which its drivers do not say. Before Arc, the unit is a dual subslice.
#pragma once

#include <cstdint>

namespace torch_vk::runtime {

// By the PCI device's number. Where products of several sizes share one, this is the usual size.
constexpr uint32_t count_intel_cores(uint32_t device_id, bool discrete) {
  struct Models {
    uint32_t first_id, last_id, cores;
  };
  constexpr Models kModels[] = {
      {0x4626, 0x462a, 6},   // Alder Lake-P
      {0x46a0, 0x46aa, 6},   // Alder Lake-P and U
      {0x4905, 0x4909, 6},   // Iris Xe MAX
      {0x5690, 0x5690, 32},  // Arc A770M
      {0x5691, 0x5691, 24},  // Arc A730M
      {0x5693, 0x5693, 8},   // Arc A370M
      {0x5694, 0x5694, 6},   // Arc A350M
      {0x5697, 0x5697, 12},  // Arc A530M
      {0x56a0, 0x56a0, 32},  // Arc A770
      {0x56a1, 0x56a1, 28},  // Arc A750
      {0x56a2, 0x56a2, 24},  // Arc A580
      {0x56a5, 0x56a5, 8},   // Arc A380
      {0x56a6, 0x56a6, 6},   // Arc A310
      {0x56b0, 0x56b1, 8},   // Arc Pro A30M, A40 and A50
      {0x56ba, 0x56bd, 6},   // Arc A310E to A380E
      {0x64a0, 0x64a0, 8},   // Lunar Lake
      {0x7d51, 0x7d55, 8},   // Arrow Lake-H and Meteor Lake-H
      {0x9a40, 0x9a49, 6},   // Tiger Lake with Iris Xe
      {0xa7a0, 0xa7a1, 6},   // Raptor Lake with Iris Xe
      {0xb080, 0xb087, 10},  // Panther Lake with Arc B370 or B390
      {0xe20b, 0xe20b, 20},  // Arc B580
      {0xe20c, 0xe20c, 18},  // Arc B570
      {0xe211, 0xe211, 20},  // Arc Pro B60
      {0xe222, 0xe222, 20},  // Arc Pro B65
      {0xe223, 0xe223, 32},  // Arc Pro B70
  };
  for (const Models& models : kModels) {
    if (models.first_id <= device_id && device_id <= models.last_id) return models.cores;
  }
  // The other cards that we know have 16, and the other integrated GPUs from one to four.
  return discrete ? 16 : 3;
}

}  // namespace torch_vk::runtime
