#include "runtime/timestamp.h"

#include "runtime/error.h"
#include "runtime/handles.h"

namespace torch_vk::runtime {
namespace {

uint64_t ticks(const Timestamp& timestamp) {
  const QueryPage& page = *timestamp.page;
  const auto [result, value] = page.handles.health.repeatable([&] {
    return page.pool.getResult<uint64_t>(timestamp.index, 1, sizeof(uint64_t), vk::QueryResultFlagBits::e64);
  });
  if (result != vk::Result::eSuccess) throw Error("The device has not reached this timestamp yet");
  return value;
}

}  // namespace

QueryPage::QueryPage(const Device::Handles& handles)
    : handles(handles), pool(handles.device, {.queryType = vk::QueryType::eTimestamp, .queryCount = kSize}) {}

double nanoseconds_between(const Timestamp& start, const Timestamp& end) {
  const Device::Handles& handles = start.page->handles;
  // A clock may have as few as 36 bits, and then wraps within the hour.
  const uint32_t unused_bits = 64 - handles.timestamp_bits;
  const int64_t elapsed = static_cast<int64_t>((ticks(end) - ticks(start)) << unused_bits) >> unused_bits;
  return static_cast<double>(elapsed) * handles.nanoseconds_per_tick;
}

}  // namespace torch_vk::runtime
