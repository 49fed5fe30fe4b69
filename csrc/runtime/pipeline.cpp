#include "runtime/pipeline.h"

#include <future>
#include <semaphore>

#include "runtime/compiler/compiler.h"
#include "runtime/compiler/disk_cache.h"
#include "runtime/compiler/refusal.h"
#include "runtime/error.h"
#include "runtime/handles.h"
#include "runtime/intern.h"
#include "runtime/quirks/quirks.h"

namespace torch_vk::runtime {
namespace {

// A mismatch means that a launcher's structure and its shader's have drifted apart.
std::vector<uint32_t> compile_checked(const std::string& name, const std::string& source, size_t argument_bytes,
                                      const Device& device) {
  Shader shader = compile(name, source, device.capabilities());
  const auto words = [](size_t bytes) { return (bytes + 7) / 8; };
  if (words(shader.push_constant_bytes) != words(sizeof(LaunchHeader) + argument_bytes)) {
    throw Error("Kernel " + name + " declares " + std::to_string(shader.push_constant_bytes - sizeof(LaunchHeader)) +
                " bytes of arguments, but its launcher passes " + std::to_string(argument_bytes));
  }
  return std::move(shader.spirv);
}

// A driver may crash on too much, and the validation layer does not know the limit that TORCH_VK_DISABLE sets.
void check_shared_memory(const Device& device, const std::string& name, const std::vector<uint32_t>& spirv) {
  const size_t shared = shared_memory_bytes(spirv), limit = device.capabilities().shared_memory_bytes;
  if (shared > limit) {
    throw Error("Kernel " + name + " needs " + std::to_string(shared) + " bytes of shared memory, but " +
                device.adapter().name + " has " + std::to_string(limit));
  }
}

vk::raii::Pipeline create_pipeline(const Device& device, const std::vector<uint32_t>& spirv, uint32_t subgroup_size,
                                   const PipelineQuirks& quirks, const vk::raii::PipelineCache& cache) {
  const Device::Handles& handles = device.handles();
  const vk::raii::ShaderModule module(handles.device,
                                      {.codeSize = spirv.size() * sizeof(uint32_t), .pCode = spirv.data()});
  vk::PipelineShaderStageCreateInfo stage{.stage = vk::ShaderStageFlagBits::eCompute,
                                          .module = *module,
                                          .pName = "main",
                                          .pSpecializationInfo = quirks.specialization()};
  const vk::PipelineShaderStageRequiredSubgroupSizeCreateInfoEXT fixed{.requiredSubgroupSize = subgroup_size};
  if (subgroup_size != 0) {
    if (device.capabilities().pins_subgroups) stage.pNext = &fixed;
    stage.flags = vk::PipelineShaderStageCreateFlagBits::eRequireFullSubgroupsEXT;
  }
  return {handles.device, cache, vk::ComputePipelineCreateInfo{.stage = stage, .layout = *handles.layout}};
}

void set_debug_name(const vk::raii::Device& device, const vk::raii::Pipeline& pipeline, const std::string& name) {
  device.setDebugUtilsObjectNameEXT({.objectType = vk::ObjectType::ePipeline,
                                     .objectHandle = reinterpret_cast<uint64_t>(static_cast<VkPipeline>(*pipeline)),
                                     .pObjectName = name.c_str()});
}

DiskCache& disk_cache() {
  static auto& cache = *new DiskCache(DiskCache::default_folder());
  return cache;
}

// Mesa has reported a failure of its compiler as a shortage of the host's memory.
bool is_refusal(const vk::SystemError& error) {
  return error.code() != vk::Result::eErrorDeviceLost && error.code() != vk::Result::eErrorOutOfDeviceMemory;
}

// Building takes a core, and up to some hundred megabytes.
const ptrdiff_t kBuildsAtOnce = std::clamp(std::thread::hardware_concurrency(), 1U, 8U);
std::counting_semaphore<> free_builders(kBuildsAtOnce);

}  // namespace

struct Pipeline::Builder {
  Builder(Pipeline& pipeline, Device& device, const std::string& source, uint32_t subgroup_size, size_t argument_bytes)
      : pipeline(pipeline),
        device(device),
        quirks(device.handles(), pipeline.name_),
        text(quirks.rewrite_source(source)),
        key(device.adapter().name + "\n" + device.adapter().driver + "\n" + compiler_version() + "\n" +
            std::to_string(argument_bytes) + "\n" + text),
        subgroup_size(subgroup_size),
        argument_bytes(argument_bytes) {}

  void translate() {
    kernel = {.spirv = compile_checked(pipeline.name_, text, argument_bytes, device)};
    quirks.rewrite_spirv(kernel.spirv);
  }

  void build(bool is_stored) {
    const vk::raii::Device& logical = device.handles().device;
    const vk::raii::PipelineCache cache(
        logical, {.initialDataSize = kernel.pipeline_cache.size(), .pInitialData = kernel.pipeline_cache.data()});
    auto handle = std::make_unique<Handle>(Handle{create_pipeline(device, kernel.spirv, subgroup_size, quirks, cache)});
    if (device.adapter().handle->debug_names) set_debug_name(logical, handle->pipeline, pipeline.name_);
    if (!is_stored) disk_cache().store(key, {.spirv = kernel.spirv, .pipeline_cache = cache.getData()});
    pipeline.handle_ = std::move(handle);
    pipeline.built_.store(true, std::memory_order_release);
  }

  void build_now(bool is_stored) {
    try {
      return build(is_stored);
    } catch (const vk::DeviceLostError&) {
      throw;
    } catch (const vk::SystemError&) {
      // The driver may object to what it once stored, or need memory that the allocator has cached.
      device.memory().release_cache();
      translate();
    }
    try {
      build(/*is_stored=*/false);
    } catch (const vk::SystemError& error) {
      if (!is_refusal(error)) throw;
      throw KernelRefused("The Vulkan driver could not build the kernel " + pipeline.name_ + " (" + error.what() +
                          ").");
    }
  }

  void start() {
    free_builders.acquire();
    const auto work = [this] {
      try {
        build(/*is_stored=*/false);
        // This object lasts as long as the pipeline.
        std::string().swap(text);
        std::string().swap(key);
        kernel = {};
      } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): `finish` tries again, and reports it.
      }
      free_builders.release();
    };
    try {
      thread = std::async(std::launch::async, work);
    } catch (const std::system_error&) {
      free_builders.release();
    }
  }

  void finish() {
    const std::scoped_lock lock(mutex);
    if (thread.valid()) thread.get();
    if (pipeline.is_built()) return;
    try {
      build(/*is_stored=*/false);
    } catch (const vk::SystemError& error) {
      if (!is_refusal(error)) throw;
      disk_cache().store(key, kernel);
      device.handles().health.lose("the driver could not build the kernel " + pipeline.name_ + ": " + error.what());
    }
  }

  Pipeline& pipeline;
  Device& device;
  const PipelineQuirks quirks;
  std::string text, key;
  const uint32_t subgroup_size;
  const size_t argument_bytes;
  CachedKernel kernel;
  std::mutex mutex;
  std::future<void> thread;  // Last, since its destructor waits.
};

void finish_background_builds() {
  for (ptrdiff_t i = 0; i < kBuildsAtOnce; ++i) free_builders.acquire();
  free_builders.release(kBuildsAtOnce);
}

Pipeline::Pipeline(Device& device, std::string_view name, const std::string& source, uint32_t subgroup_size,
                   size_t argument_bytes, Build when)
    : name_(intern(name)) {
  Health& health = device.handles().health;
  health.check();
  auto builder = std::make_unique<Builder>(*this, device, source, subgroup_size, argument_bytes);
  std::optional<CachedKernel> stored = disk_cache().load(builder->key);
  if (stored) {
    builder->kernel = std::move(*stored);
  } else {
    builder->translate();
  }
  check_shared_memory(device, name_, builder->kernel.spirv);
  // Only a build that the caller waits for can make room by freeing the allocator's cache.
  constexpr size_t kRoomForBuilds = size_t{256} << 20;
  if (stored || when == Build::now || device.free_memory() < kRoomForBuilds) {
    health.repeatable([&] { builder->build_now(stored.has_value()); });
  } else {
    builder_ = std::move(builder);
    builder_->start();
  }
}

Pipeline::~Pipeline() = default;

const Pipeline::Handle& Pipeline::handle() const {
  if (!is_built()) builder_->device.handles().health.repeatable([&] { builder_->finish(); });
  return *handle_;
}

}  // namespace torch_vk::runtime
