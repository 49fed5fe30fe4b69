#include "runtime/pipeline.h"

#include <future>
#include <semaphore>

#include "runtime/compiler/compiler.h"
#include "runtime/compiler/disk_cache.h"
#include "runtime/compiler/refusal.h"
#include "runtime/counters.h"
#include "runtime/error.h"
#include "runtime/handles.h"
#include "runtime/intern.h"
#include "runtime/quirks/quirks.h"

namespace torch_vk::runtime {
namespace {

// A mismatch means that a launcher's structure and its shader's have drifted apart.
std::vector<uint32_t> compile_checked(const std::string& name, const std::string& source, size_t argument_bytes,
                                      const Capabilities& capabilities) {
  Shader shader = compile(name, source, capabilities);
  const auto words = [](size_t bytes) { return (bytes + 7) / 8; };
  if (words(shader.push_constant_bytes) != words(sizeof(LaunchHeader) + argument_bytes)) {
    throw Error("Kernel " + name + " declares " + std::to_string(shader.push_constant_bytes - sizeof(LaunchHeader)) +
                " bytes of arguments, but its launcher passes " + std::to_string(argument_bytes));
  }
  return std::move(shader.spirv);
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

std::string describe_refusal(const std::string& name, const std::string& reason) {
  return "The Vulkan driver could not build the kernel " + name + " (" + reason + ").";
}

// Building takes a core, and up to some hundred megabytes.
const ptrdiff_t kBuildsAtOnce = std::clamp(std::thread::hardware_concurrency(), 1U, 8U);
std::counting_semaphore<> free_builders(kBuildsAtOnce);

}  // namespace

struct Pipeline::Builder {
  Builder(Pipeline& pipeline, Device& device, const Source& source, size_t argument_bytes)
      : pipeline(pipeline),
        device(device),
        capabilities(device.capabilities()),
        quirks(device.handles(), pipeline.name_),
        text(quirks.rewrite_source(source.text)),
        key(device.adapter().name + "\n" + device.adapter().driver + "\n" + compiler_version() + "\n" +
            std::to_string(argument_bytes) + "\n" + text),
        subgroup_size(source.subgroup_size),
        argument_bytes(argument_bytes) {}

  void translate() {
    kernel = {.spirv = compile_checked(pipeline.name_, text, argument_bytes, capabilities)};
    quirks.rewrite_spirv(kernel.spirv);
  }

  // A driver may crash on too much, and the validation layer does not know the limit that TORCH_VK_DISABLE sets.
  void check_shared_memory() const {
    const size_t shared = shared_memory_bytes(kernel.spirv), limit = capabilities.shared_memory_bytes;
    if (shared > limit) {
      throw Error("Kernel " + pipeline.name_ + " needs " + std::to_string(shared) + " bytes of shared memory, but " +
                  device.adapter().name + " has " + std::to_string(limit));
    }
  }

  void build() {
    const bool is_stored = !kernel.spirv.empty();
    if (!is_stored) translate();
    check_shared_memory();
    const vk::raii::Device& logical = device.handles().device;
    const vk::raii::PipelineCache cache(
        logical, {.initialDataSize = kernel.pipeline_cache.size(), .pInitialData = kernel.pipeline_cache.data()});
    auto handle = std::make_unique<Handle>(Handle{create_pipeline(device, kernel.spirv, subgroup_size, quirks, cache)});
    if (device.adapter().handle->debug_names) set_debug_name(logical, handle->pipeline, pipeline.name_);
    if (!is_stored) disk_cache().store(key, {.spirv = kernel.spirv, .pipeline_cache = cache.getData()});
    pipeline.handle_ = std::move(handle);
    pipeline.built_.store(true, std::memory_order_release);
  }

  void build_now() {
    try {
      return build();
    } catch (const vk::DeviceLostError&) {
      throw;
    } catch (const vk::SystemError&) {
      // The driver may object to what it once stored, or need memory that the allocator has cached.
      device.memory().release_cache();
      kernel = {};
    }
    try {
      build();
    } catch (const vk::SystemError& error) {
      if (!is_refusal(error)) throw;
      throw KernelRefused(describe_refusal(pipeline.name_, error.what()));
    }
  }

  void start() {
    free_builders.acquire();
    const auto work = [this] {
      try {
        build();
        // This object lasts as long as the pipeline.
        std::string().swap(text);
        std::string().swap(key);
        kernel = {};
        stand_in.reset();
      } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): `conclude` tries again, and reports it.
      }
      free_builders.release();
    };
    try {
      thread = std::async(std::launch::async, work);
    } catch (const std::system_error&) {
      free_builders.release();
    }
  }

  // Waits for the background, and tries once more if that failed. Returns why the kernel cannot be built, if so.
  std::optional<std::string> conclude() {
    if (thread.valid()) thread.get();
    if (pipeline.is_built()) return std::nullopt;
    std::string reason;
    try {
      kernel = {};
      build();
      return std::nullopt;
    } catch (const vk::SystemError& error) {
      if (!is_refusal(error)) throw;
      reason = error.what();
    } catch (const Error& error) {
      reason = error.what();
    }
    disk_cache().store(key, {});  // An entry, however empty, makes later processes wait for this kernel.
    return reason;
  }

  // For commands that are recorded already, and so need some kernel.
  void finish() {
    const std::optional<std::string> reason = conclude();
    if (!reason) return;
    if (!stand_in)
      device.handles().health.lose("the driver could not build the kernel " + pipeline.name_ + ": " + *reason);
    pipeline.refusal_ = describe_refusal(pipeline.name_, *reason);
    Builder(pipeline, device, *stand_in, argument_bytes).finish();
  }

  Pipeline& pipeline;
  Device& device;
  const Capabilities& capabilities;
  const PipelineQuirks quirks;
  std::string text, key;
  const uint32_t subgroup_size;
  const size_t argument_bytes;
  CachedKernel kernel;
  std::optional<Source> stand_in;
  std::mutex mutex;
  std::future<void> thread;  // Last, since its destructor waits.
};

void finish_background_builds() {
  for (ptrdiff_t i = 0; i < kBuildsAtOnce; ++i) free_builders.acquire();
  free_builders.release(kBuildsAtOnce);
}

Pipeline::Pipeline(Device& device, std::string_view name, const Source& source, size_t argument_bytes, Build when,
                   const std::optional<Source>& stand_in)
    : name_(intern(name)) {
  Health& health = device.handles().health;
  health.check();
  auto builder = std::make_unique<Builder>(*this, device, source, argument_bytes);
  std::optional<CachedKernel> stored = disk_cache().load(builder->key);
  if (stored) builder->kernel = std::move(*stored);
  if (builder->kernel.spirv.empty()) counters.compiles.add();
  // Only a build that the caller waits for can make room by freeing the allocator's cache.
  constexpr size_t kRoomForBuilds = size_t{256} << 20;
  if (stored || when == Build::now || device.free_memory() < kRoomForBuilds) {
    health.repeatable([&] { builder->build_now(); });
  } else {
    builder_ = std::move(builder);
    builder_->stand_in = stand_in;
    builder_->start();
  }
}

Pipeline::~Pipeline() = default;

void Pipeline::check(Build when) const {
  if (when == Build::now && !is_built()) {
    const std::scoped_lock lock(builder_->mutex);
    const auto reason = builder_->device.handles().health.repeatable([&] { return builder_->conclude(); });
    if (reason) throw KernelRefused(describe_refusal(name_, *reason));
  }
  if (is_built() && !refusal_.empty()) throw KernelRefused(refusal_);
}

const Pipeline::Handle& Pipeline::handle() const {
  if (!is_built()) {
    const std::scoped_lock lock(builder_->mutex);
    builder_->device.handles().health.repeatable([&] { builder_->finish(); });
  }
  return *handle_;
}

}  // namespace torch_vk::runtime
