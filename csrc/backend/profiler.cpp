// Reports each kernel and copy to `torch.profiler`, under the operator that launched it.
// Windows does without this file, since PyTorch exports no Kineto there.

// Kineto's headers expect both of these from the build.
#define FMT_HEADER_ONLY
#define KINETO_NAMESPACE libkineto
#include <libkineto.h>
#include <output_base.h>
#include <torch/csrc/profiler/orchestration/observer.h>

#include "backend/device.h"
#include "backend/trace.h"

namespace torch_vk {
namespace {

using libkineto::ActivityType;
using libkineto::GenericTraceActivity;
using runtime::CommandKind;

// A template, because the second state came after PyTorch 2.11.
template <class State>
bool is_our_state(State state) {
  if constexpr (requires { State::KINETO_PRIVATEUSE1; }) {
    if (state == State::KINETO_PRIVATEUSE1) return true;
  }
  return state == State::KINETO_PRIVATEUSE1_FALLBACK;
}

// A CUDA build of PyTorch never asks Kineto for our activities; only the profiler's state shows the request.
bool requested_by_state() {
  return torch::profiler::impl::profilerEnabled() && is_our_state(torch::profiler::impl::getProfilerConfig().state);
}

// Copies have the names that tools know from CUDA's traces.
std::string name_of(const runtime::Command& command) {
  switch (command.kind) {
    case CommandKind::upload:
      return "Memcpy HtoD";
    case CommandKind::download:
      return "Memcpy DtoH";
    case CommandKind::copy:
      return "Memcpy DtoD";
    default:
      return "vk::" + std::string(command.kernel_name);
  }
}

class Session final : public libkineto::IActivityProfilerSession {
 public:
  explicit Session(bool requested) : requested_(requested) {}
  ~Session() override { cancel_trace(); }

  void start() override {
    if (requested_ || requested_by_state()) start_trace();
  }

  // Kineto would be left running by an exception.
  void stop() override {
    try {
      commands_ = finish_trace();
    } catch (const std::exception& error) {
      TORCH_WARN("The profile has no \"vk\" kernels: ", error.what());
    }
  }

  void pushCorrelationId(uint64_t id) override { enter_operator(id); }
  void popCorrelationId() override { leave_operator(); }

  void processTrace(libkineto::ActivityLogger& logger) override {
    processTrace(logger, [](int32_t /*id*/) { return nullptr; }, 0, 0);
  }

  void processTrace(libkineto::ActivityLogger& logger, libkineto::getLinkedActivityCallback find_operator,
                    int64_t start_time, int64_t /*end_time*/) override {
    std::set<std::pair<int, int>> streams;
    // PyTorch refuses a trace in which two flows share an id, and CUDA's tracer counts its own from one.
    int32_t id = 1 << 30;
    for (const TracedCommand& traced : commands_) {
      const libkineto::ITraceActivity* op = find_operator(static_cast<int32_t>(traced.operator_id));
      add_launch(traced, ++id, op).log(logger);
      add_run(traced, id, op).log(logger);
      streams.emplace(traced.device, traced.stream);
    }
    for (const auto& [device, stream] : streams) {
      // Kineto sorts the devices after the host's processes by this index.
      logger.handleDeviceInfo({device, libkineto::kExceedMaxPid + device, "vk", c10::str("vk:", device)}, start_time);
      logger.handleResourceInfo(stream_info(device, stream), start_time);
    }
  }

  // The logger keeps pointers to the activities, so Kineto takes them over.
  std::unique_ptr<libkineto::CpuTraceBuffer> getTraceBuffer() override { return std::move(buffer_); }
  std::unique_ptr<libkineto::DeviceInfo> getDeviceInfo() override { return nullptr; }
  std::vector<libkineto::ResourceInfo> getResourceInfos() override { return {}; }
  std::vector<std::string> errors() override { return {}; }

 private:
  // The order of the numbers differs between versions of Kineto.
  static libkineto::ResourceInfo stream_info(int device, int stream) {
    libkineto::ResourceInfo info{stream, stream, stream, c10::str("stream ", stream)};
    info.deviceId = device;
    return info;
  }

  // A launch and its run share an id, which draws the arrow between them.
  GenericTraceActivity& add(ActivityType type, const std::string& name, int32_t id,
                            const libkineto::ITraceActivity* op) {
    buffer_->emplace_activity(buffer_->span, type, name);
    GenericTraceActivity& activity = *buffer_->activities.back();
    activity.id = id;
    activity.linked = op;
    activity.flow.id = id;
    activity.flow.type = libkineto::kLinkAsyncCpuGpu;
    activity.addMetadata("correlation", id);
    return activity;
  }

  const GenericTraceActivity& add_launch(const TracedCommand& traced, int32_t id, const libkineto::ITraceActivity* op) {
    const char* name = traced.command.kind == CommandKind::kernel ? "vkCmdDispatch" : "vkCmdCopyBuffer";
    GenericTraceActivity& launch = add(ActivityType::PRIVATEUSE1_RUNTIME, name, id, op);
    launch.startTime = launch.endTime = traced.recorded_at;
    launch.device = libkineto::processId();
    launch.resource = op != nullptr ? op->resourceId() : libkineto::systemThreadId();
    launch.flow.start = 1;
    return launch;
  }

  const GenericTraceActivity& add_run(const TracedCommand& traced, int32_t id, const libkineto::ITraceActivity* op) {
    const bool is_kernel = traced.command.kind == CommandKind::kernel;
    GenericTraceActivity& run =
        add(is_kernel ? ActivityType::CONCURRENT_KERNEL : ActivityType::GPU_MEMCPY, name_of(traced.command), id, op);
    run.startTime = traced.started_at;
    run.endTime = traced.ended_at;
    run.device = traced.device;
    run.resource = traced.stream;
    run.addMetadata("device", traced.device);
    run.addMetadata("stream", traced.stream);
    // A copy declares its bytes twice, as read and as written.
    run.addMetadata("bytes", is_kernel ? traced.bytes : traced.bytes / 2);
    if (is_kernel) run.addMetadata("grid", "[" + c10::Join(", ", traced.command.groups) + "]");
    return run;
  }

  bool requested_;
  std::vector<TracedCommand> commands_;
  std::unique_ptr<libkineto::CpuTraceBuffer> buffer_ = std::make_unique<libkineto::CpuTraceBuffer>();
};

class Profiler final : public libkineto::IActivityProfiler {
 public:
  const std::string& name() const override { return name_; }
  const std::set<ActivityType>& availableActivities() const override { return activities_; }

  std::unique_ptr<libkineto::IActivityProfilerSession> configure(const std::set<ActivityType>& wanted,
                                                                 const libkineto::Config& /*config*/) override {
    return std::make_unique<Session>(wanted.contains(ActivityType::CONCURRENT_KERNEL));
  }

  std::unique_ptr<libkineto::IActivityProfilerSession> configure(int64_t /*start*/, int64_t /*duration*/,
                                                                 const std::set<ActivityType>& wanted,
                                                                 const libkineto::Config& config) override {
    return configure(wanted, config);
  }

 private:
  std::string name_ = "torch-vk";
  std::set<ActivityType> activities_{ActivityType::CONCURRENT_KERNEL, ActivityType::GPU_MEMCPY,
                                     ActivityType::PRIVATEUSE1_RUNTIME};
};

[[maybe_unused]] const bool registered = [] {
  libkineto::api().registerProfilerFactory([] { return std::make_unique<Profiler>(); });
  return true;
}();

}  // namespace
}  // namespace torch_vk
