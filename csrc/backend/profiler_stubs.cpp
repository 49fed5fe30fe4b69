// What `torch.profiler` needs of any device that it is asked to trace.
#include <torch/csrc/profiler/stubs/base.h>

namespace torch_vk {
namespace {

// The fallback state puts events around each operator. The times of profiler.cpp are finer, so it gets none.
struct NoOperatorEvents final : torch::profiler::impl::ProfilerStubs {
  using Event = torch::profiler::impl::ProfilerVoidEventStub;

  void record(c10::DeviceIndex* /*device*/, Event* /*event*/, int64_t* /*cpu_time*/) const override {}
  float elapsed(const Event* /*start*/, const Event* /*end*/) const override { return 0; }
  void mark(const char* /*name*/) const override {}
  void rangePush(const char* /*name*/) const override {}
  void rangePop() const override {}
  void onEachDevice(std::function<void(int)> /*visit*/) const override {}
  void synchronize() const override {}
};

[[maybe_unused]] const bool registered = [] {
  torch::profiler::impl::registerPrivateUse1Methods(new NoOperatorEvents);
  return true;
}();

}  // namespace
}  // namespace torch_vk
