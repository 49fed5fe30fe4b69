#include "kernels/launch/step_guard.h"

#include <c10/core/DeviceGuard.h>

#include "backend/allocator.h"
#include "backend/stream.h"
#include "kernels/launch/launch.h"
#include "runtime/graph.h"
#include "runtime/late_errors/kernel_errors.h"

namespace torch_vk::kernels {
namespace {

struct Verdict {
  const runtime::Stream* stream;
  std::weak_ptr<const runtime::Graph> capture;
  bool captured;
  c10::DataPtr word;
};

struct Step {
  int64_t number = 0;
  std::vector<Verdict> verdicts;
};

struct Arguments {
  Address error_slot;
  Address verdict;
  int64_t step;
};

thread_local std::vector<Step> steps;  // The innermost is last.

// `step` is zero in a graph, whose replays leave nothing on the host to undo.
c10::DataPtr give_verdict(c10::Device device, runtime::Stream& stream, int64_t step) {
  static const Kernel kernel("step_verdict", "launch/step_guard.glsl");
  const c10::DeviceGuard guard(device);
  c10::DataPtr word = device_allocator().allocate(sizeof(uint32_t));
  const Address address = address_of(word.get());
  const Arguments arguments{.error_slot = stream.error_slot(), .verdict = address, .step = step};
  const std::array accesses{runtime::Access{.begin = address, .end = address + sizeof(uint32_t), .writes = true},
                            stream.device().errors().alarm(/*writes=*/true)};
  stream.dispatch({.pipeline = kernel.pipeline(stream.device(), {.threads = 1}, sizeof(arguments)),
                   .groups = {1, 1, 1},
                   .arguments = std::as_bytes(std::span(&arguments, 1)),
                   .accesses = accesses});
  return word;
}

}  // namespace

int64_t begin_step() {
  static std::atomic<int64_t> last_number{0};
  bool may_fail = false;
  for_each_open_device([&](runtime::Device& device) {
    if (!current_runtime_stream(index_of(device)).capture()) raise_kernel_errors(device);
    may_fail = may_fail || device.errors().may_be_pending();
  });
  return steps.emplace_back(Step{.number = may_fail ? ++last_number : 0}).number;
}

c10::DeviceIndex end_step() {
  TORCH_CHECK(!steps.empty(), "end_step: no step has begun on this thread");
  const Step step = std::move(steps.back());
  steps.pop_back();
  const auto given = std::ranges::find(step.verdicts, false, &Verdict::captured);
  return given != step.verdicts.end() ? given->word.device().index() : -1;
}

const void* step_verdict(c10::Device device, runtime::Stream& stream) {
  if (steps.empty()) return nullptr;
  Step& step = steps.back();
  const auto capture = stream.capture();
  if (step.number == 0 && !capture) return nullptr;  // Only in a replay could an error be pending.
  for (const Verdict& verdict : step.verdicts) {
    const bool same_capture = verdict.captured ? capture && verdict.capture.lock() == capture : !capture;
    if (verdict.stream == &stream && same_capture) return verdict.word.get();
  }
  c10::DataPtr word = give_verdict(device, stream, capture ? 0 : step.number);
  return step.verdicts.emplace_back(Verdict{&stream, capture, capture != nullptr, std::move(word)}).word.get();
}

}  // namespace torch_vk::kernels
