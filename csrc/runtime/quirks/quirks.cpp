#include "runtime/quirks/quirks.h"

#include "runtime/adapter/physical_device.h"
#include "runtime/quirks/long_division.h"
#include "runtime/quirks/moltenvk.h"
#include "runtime/quirks/wide_lavapipe.h"

namespace torch_vk::runtime {
namespace {

struct Driver {
  vk::DriverId id;
  uint32_t vendor_id;      // Of the GPU.
  uint32_t major_version;  // As Mesa counts. Other drivers pack their versions in their own ways.
  uint32_t subgroup_size;  // The default one.
};

// Which drivers have a fault, and then what we do about it.
struct Quirk {
  bool (*affects)(const Driver&);
  void (*correct)(Capabilities&, const Driver&) = nullptr;
  std::string (*rewrite_source)(std::string) = nullptr;
  void (*rewrite_spirv)(std::vector<uint32_t>&) = nullptr;
  void (*start)(DeviceQuirks&, Device&) = nullptr;
  bool understates_buffer_limit = false;
};

bool is_nvidia(const Driver& driver) { return driver.id == vk::DriverId::eNvidiaProprietary; }
bool is_lavapipe(const Driver& driver) { return driver.id == vk::DriverId::eMesaLlvmpipe; }
bool is_wide_lavapipe(const Driver& driver) { return is_lavapipe(driver) && driver.subgroup_size > 8; }
bool is_moltenvk(const Driver& driver) { return driver.id == vk::DriverId::eMoltenvk; }
bool is_moltenvk_on_apple(const Driver& driver) { return is_moltenvk(driver) && driver.vendor_id == 0x106b; }
bool is_amd_or_anv(const Driver& driver) {
  using enum vk::DriverId;
  return driver.id == eMesaRadv || driver.id == eAmdOpenSource || driver.id == eAmdProprietary ||
         driver.id == eIntelOpenSourceMESA;
}

// An entry says what goes wrong, with a link to the driver's bug report if there is one; we know of none for these.
// docs/drivers.md lists them too, with the faults that kernels avoid on every driver by how they are written.
constexpr Quirk kQuirks[] = {
    // Ends a thread's loops after 65,535 iterations. Mesa 22.3 does and 26 does not. The guard does no harm to a
    // version between them that lacks the limit.
    {.affects = [](const Driver& driver) { return is_lavapipe(driver) && driver.major_version < 26; },
     .start = [](DeviceQuirks& quirks,
                 Device& device) { quirks.loop_guard = std::make_unique<LoopGuard>(device.host_memory()); }},

    // Crashes on cooperative matrices and on some of float64, where its `trunc` is wrong too.
    {.affects = is_wide_lavapipe,
     .correct =
         [](Capabilities& capabilities, const Driver& /*driver*/) {
           capabilities.float16_matrix = capabilities.bfloat16_matrix = capabilities.int8_matrix = {};
           capabilities.float64 = false;
         }},

    // Crashes where two words are joined into 64 bits, and rounds wrongly on a CPU without AVX-512.
    {.affects = is_wide_lavapipe, .rewrite_source = without_faulty_builtins, .rewrite_spirv = hide_bitwise_constants},

    // Confuses the results of two 64-bit divisions, if the same number is added to each.
    {.affects = is_nvidia, .rewrite_source = with_opaque_zero, .rewrite_spirv = separate_long_divisions},

    // Lowers the GPU's clock in every pause, and is slow to raise it.
    {.affects = is_nvidia,
     .start =
         [](DeviceQuirks& quirks, Device& device) {
           quirks.clock_keeper = clock_keeper(device.adapter(), device.handles().queue_families.back());
         }},

    // Names 2 or 4 GiB as its largest buffer, which is what a descriptor can span, and Vulkan holds sparse buffers to
    // that too. But we use no descriptors, and the sources of RADV, ANV and AMDVLK, which AMD's other drivers are built
    // from, reserve and bind a sparse buffer's addresses in 64 bits. The validation layer reports a buffer that long.
    {.affects = is_amd_or_anv, .understates_buffer_limit = true},

    // Makes `precise` arithmetic slow, and loses the sign of a product that is zero.
    {.affects = is_moltenvk, .rewrite_source = with_opaque_identities, .rewrite_spirv = precise_arithmetic_as_fma},

    // Before macOS 15, binds every buffer that has an address to all work, without keeping it alive. So to destroy any
    // buffer breaks whatever is running. Vulkan does not tell which macOS this is.
    {.affects = is_moltenvk,
     .start = [](DeviceQuirks& quirks, Device& /*device*/) { quirks.frees_only_when_idle = true; }},

    // Guesses that an Apple GPU's subgroups may be as small as 4, and cannot pin them. They always have the default
    // size.
    {.affects = is_moltenvk_on_apple,
     .correct =
         [](Capabilities& capabilities, const Driver& driver) {
           capabilities.subgroup_size = driver.subgroup_size;
           capabilities.min_subgroup_size = capabilities.max_subgroup_size = driver.subgroup_size;
         }},
};

Driver identify(const vk::raii::PhysicalDevice& device) {
  return {.id = properties_of<vk::PhysicalDeviceDriverProperties>(device).driverID,
          .vendor_id = device.getProperties().vendorID,
          .major_version = VK_API_VERSION_MAJOR(device.getProperties().driverVersion),
          .subgroup_size = properties_of<vk::PhysicalDeviceSubgroupProperties>(device).subgroupSize};
}

// Calls `use` with one kind of remedy, from each entry that has one and affects the device.
template <class Remedy>
void for_each_remedy(const vk::raii::PhysicalDevice& device, Remedy Quirk::* remedy, auto use) {
  const Driver driver = identify(device);
  for (const Quirk& quirk : kQuirks) {
    if (quirk.*remedy && quirk.affects(driver)) use(quirk.*remedy);
  }
}

}  // namespace

void hide_faulty_capabilities(const vk::raii::PhysicalDevice& device, Capabilities& capabilities) {
  for_each_remedy(device, &Quirk::correct, [&](auto correct) { correct(capabilities, identify(device)); });
}

bool understates_buffer_limit(const vk::raii::PhysicalDevice& device) {
  bool understates = false;
  for_each_remedy(device, &Quirk::understates_buffer_limit, [&](bool remedy) { understates = remedy; });
  return understates;
}

DeviceQuirks::DeviceQuirks(Device& device) {
  for_each_remedy(device.handles().physical, &Quirk::start, [&](auto start) { start(*this, device); });
}

PipelineQuirks::PipelineQuirks(const Device::Handles& handles, const std::string& kernel_name)
    : handles_(handles),
      constants_(handles.loop_guard ? handles.loop_guard->constants(kernel_name) : LoopGuard::Constants{}),
      specialization_(constants_.info()) {}

std::string PipelineQuirks::rewrite_source(std::string source) const {
  for_each_remedy(handles_.physical, &Quirk::rewrite_source,
                  [&](auto rewrite) { source = rewrite(std::move(source)); });
  return handles_.loop_guard ? LoopGuard::guarded(std::move(source)) : source;
}

void PipelineQuirks::rewrite_spirv(std::vector<uint32_t>& spirv) const {
  for_each_remedy(handles_.physical, &Quirk::rewrite_spirv, [&](auto rewrite) { rewrite(spirv); });
}

}  // namespace torch_vk::runtime
