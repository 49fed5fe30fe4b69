#include "runtime/instance.h"

#include <algorithm>
#include <span>

#include "runtime/adapter/features.h"
#include "runtime/buffer.h"
#include "runtime/environment.h"
#include "runtime/error.h"
#include "runtime/handles.h"
#include "runtime/platform.h"

namespace torch_vk::runtime {
namespace {

constexpr const char* kValidationLayer = "VK_LAYER_KHRONOS_validation";
constexpr const char* kInstallDriver =
    "Install the GPU's driver: mesa-vulkan-drivers for AMD and Intel on Linux, MoltenVK on macOS, or else the vendor's";

std::mutex validation_mutex;
std::string validation_errors;

VKAPI_ATTR VkBool32 VKAPI_CALL collect_validation_error(VkDebugUtilsMessageSeverityFlagBitsEXT /*severity*/,
                                                        VkDebugUtilsMessageTypeFlagsEXT /*type*/,
                                                        const VkDebugUtilsMessengerCallbackDataEXT* data,
                                                        void* /*user*/) {
  const std::scoped_lock lock(validation_mutex);
  validation_errors.append("\n").append(data->pMessage);
  return VK_FALSE;
}

VKAPI_ATTR VkBool32 VKAPI_CALL collect_loader_error(VkDebugUtilsMessageSeverityFlagBitsEXT /*severity*/,
                                                    VkDebugUtilsMessageTypeFlagsEXT /*type*/,
                                                    const VkDebugUtilsMessengerCallbackDataEXT* data, void* user) {
  auto& errors = *static_cast<std::vector<std::string>*>(user);
  if (std::ranges::find(errors, data->pMessage) == errors.end()) errors.emplace_back(data->pMessage);
  return VK_FALSE;
}

vk::DebugUtilsMessengerCreateInfoEXT error_messenger(vk::DebugUtilsMessageTypeFlagsEXT type,
                                                     PFN_vkDebugUtilsMessengerCallbackEXT callback, void* user) {
  vk::DebugUtilsMessengerCreateInfoEXT messenger{
      .messageSeverity = vk::DebugUtilsMessageSeverityFlagBitsEXT::eError, .messageType = type, .pUserData = user};
  // The callback's type differs between versions of Vulkan-Hpp; the C structure's does not.
  static_cast<VkDebugUtilsMessengerCreateInfoEXT&>(messenger).pfnUserCallback = callback;
  return messenger;
}

std::string version_text(uint32_t version) {
  return std::to_string(VK_API_VERSION_MAJOR(version)) + "." + std::to_string(VK_API_VERSION_MINOR(version)) + "." +
         std::to_string(VK_API_VERSION_PATCH(version));
}

PFN_vkGetInstanceProcAddr open_loader() {
  const std::string chosen = environment_text("TORCH_VK_LOADER");
  for (const std::string& name : chosen.empty() ? loader_names() : std::vector{chosen}) {
    if (void* entry = find_function(name, "vkGetInstanceProcAddr")) {
      return reinterpret_cast<PFN_vkGetInstanceProcAddr>(entry);
    }
  }
  if (!chosen.empty()) throw Error("TORCH_VK_LOADER names \"" + chosen + "\", which is not a Vulkan loader");
  throw Error(std::string("the Vulkan loader was not found. ") + loader_advice());
}

// The instance lives as long as the process: drivers are not safe to shut down from static destructors.
const vk::raii::Instance& create_instance(Instance& found, bool& debug_names) {
  const vk::raii::Context context(open_loader());
  const bool has_version = context.getDispatcher()->vkEnumerateInstanceVersion != nullptr;
  found.loader_version = version_text(has_version ? context.enumerateInstanceVersion() : VK_API_VERSION_1_0);
  std::vector<const char*> extensions;
  const auto enable = [&, offered = context.enumerateInstanceExtensionProperties()](const char* name) {
    const bool found = std::ranges::any_of(
        offered, [&](const auto& extension) { return std::string_view(name) == extension.extensionName.data(); });
    if (found) extensions.push_back(name);
    return found;
  };
  const bool portability = enable(VK_KHR_PORTABILITY_ENUMERATION_EXTENSION_NAME);
  debug_names = enable(VK_EXT_DEBUG_UTILS_EXTENSION_NAME);
  const bool validate = environment_flag("TORCH_VK_VALIDATE");

  const vk::ApplicationInfo application{.pEngineName = "torch-vk", .apiVersion = VK_API_VERSION_1_2};
  using Messages = vk::DebugUtilsMessageTypeFlagBitsEXT;
  const auto loader_messenger = error_messenger(Messages::eGeneral, collect_loader_error, &found.loader_errors);
  const vk::InstanceCreateInfo info{
      .pNext = debug_names ? &loader_messenger : nullptr,
      .flags = portability ? vk::InstanceCreateFlagBits::eEnumeratePortabilityKHR : vk::InstanceCreateFlags{},
      .pApplicationInfo = &application,
      .enabledLayerCount = validate ? 1U : 0U,
      .ppEnabledLayerNames = &kValidationLayer,
      .enabledExtensionCount = static_cast<uint32_t>(extensions.size()),
      .ppEnabledExtensionNames = extensions.data(),
  };
  static const auto* const instance = new vk::raii::Instance(context, info);
  if (validate) {
    instance->createDebugUtilsMessengerEXT(error_messenger(Messages::eValidation, collect_validation_error, nullptr))
        .release();
  }
  return *instance;
}

AdapterKind kind_of(vk::PhysicalDeviceType type) {
  switch (type) {
    case vk::PhysicalDeviceType::eDiscreteGpu:
      return AdapterKind::discrete;
    case vk::PhysicalDeviceType::eIntegratedGpu:
      return AdapterKind::integrated;
    case vk::PhysicalDeviceType::eCpu:
      return AdapterKind::software;
    default:
      return AdapterKind::other;
  }
}

Adapter describe(vk::raii::PhysicalDevice device, bool debug_names) {
  const auto properties = device.getProperties();
  Adapter adapter;
  adapter.name = properties.deviceName.data();
  adapter.vulkan_version = version_text(properties.apiVersion);
  adapter.vendor_id = properties.vendorID;
  adapter.kind = kind_of(properties.deviceType);
  const auto memory = device.getMemoryProperties();
  for (const uint32_t heap : choose_tensor_heaps(device)) adapter.memory_bytes += memory.memoryHeaps[heap].size;
  if (properties.apiVersion >= VK_API_VERSION_1_2) {
    const auto driver = device.getProperties2<vk::PhysicalDeviceProperties2, vk::PhysicalDeviceDriverProperties>()
                            .get<vk::PhysicalDeviceDriverProperties>();
    adapter.driver = std::string(driver.driverName.data()) + " " + driver.driverInfo.data();
  }
  adapter.missing_features = missing_features(device);
  if (adapter.missing_features.empty()) adapter.capabilities = query_capabilities(device);
  if (Capabilities& capabilities = adapter.capabilities; capabilities.sparse_binding) {
    capabilities.largest_allocation = std::max(capabilities.largest_memory_block, largest_sparse_buffer(device));
  }
  adapter.handle = std::make_shared<Adapter::Handle>(Adapter::Handle{std::move(device), debug_names});
  return adapter;
}

// GPUs of one kind keep the loader's order. Of two software drivers, the newer has fewer faults.
std::pair<AdapterKind, int64_t> preference(const Adapter& adapter) {
  const int64_t version = adapter.handle->device.getProperties().apiVersion;
  return {adapter.kind, adapter.kind == AdapterKind::software ? -version : 0};
}

// The loader keeps a pointer into the result, which therefore never moves.
const Instance* discover() {
  auto* found = new Instance;
  try {
    bool debug_names = false;
    std::vector<Adapter> adapters;
    for (auto& device : create_instance(*found, debug_names).enumeratePhysicalDevices()) {
      adapters.push_back(describe(std::move(device), debug_names));
    }
    std::ranges::stable_sort(adapters, {}, preference);
    if (adapters.empty()) throw Error(std::string("no Vulkan driver offers a device. ") + kInstallDriver);
    found->adapters = std::move(adapters);
  } catch (const vk::LayerNotPresentError&) {
    found->problem = "TORCH_VK_VALIDATE is set, but the Vulkan validation layer is not installed";
  } catch (const vk::SystemError& error) {
    found->problem = std::string("no Vulkan driver could be started (") + error.what() + "). " + kInstallDriver;
  } catch (const Error& error) {
    found->problem = error.what();
  }
  return found;
}

}  // namespace

const Instance& instance() {
  static const auto* const found = discover();
  return *found;
}

void throw_validation_errors() {
  const std::scoped_lock lock(validation_mutex);
  if (!validation_errors.empty())
    throw Error("The Vulkan validation layer says:" + std::exchange(validation_errors, {}));
}

}  // namespace torch_vk::runtime
