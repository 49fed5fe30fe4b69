#include "runtime/command_buffer.h"

#include <algorithm>
#include <cstring>

#include "runtime/buffer.h"
#include "runtime/short_copy.h"

namespace torch_vk::runtime {
namespace {

using Stage = vk::PipelineStageFlagBits;
using Flag = vk::AccessFlagBits;

// All that the commands of a queue can do.
struct Scope {
  vk::PipelineStageFlags stages;
  vk::AccessFlags writes;
  vk::AccessFlags reads;
};

Scope scope_of(const Queue& queue) {
  if (!queue.computes) return {Stage::eTransfer, Flag::eTransferWrite, Flag::eTransferRead};
  return {Stage::eComputeShader | Stage::eTransfer, Flag::eShaderWrite | Flag::eTransferWrite,
          Flag::eShaderRead | Flag::eTransferRead};
}

}  // namespace

CommandBuffer::CommandBuffer(const Device& device, const Queue& queue)
    : device_(device),
      queue_(queue),
      pool_(device.handles().device, {.queueFamilyIndex = queue.family}),
      commands_(std::move(
          device.handles().device.allocateCommandBuffers({.commandPool = *pool_, .commandBufferCount = 1})[0])) {}

void CommandBuffer::begin(vk::CommandBufferUsageFlags usage) {
  pool_.reset();
  commands_.begin({.flags = usage});
  bound_ = nullptr;
}

template <class Record>
void CommandBuffer::in_turn(const Pipeline* pipeline, const Record& record) {
  if (postponed_.empty() && (pipeline == nullptr || pipeline->is_built())) [[likely]]
    return record();
  postponed_.push_back({.pipeline = pipeline, .record = record});
}

bool CommandBuffer::catch_up(bool wait) {
  for (; !postponed_.empty(); postponed_.pop_front()) {
    const auto& [pipeline, record] = postponed_.front();
    if (!wait && pipeline != nullptr && !pipeline->is_built()) return false;
    record();
  }
  return true;
}

void CommandBuffer::barrier() {
  in_turn(nullptr, [this] {
    const auto [stages, writes, reads] = scope_of(queue_);
    const vk::MemoryBarrier barrier{.srcAccessMask = writes, .dstAccessMask = reads | writes};
    commands_.pipelineBarrier(stages, stages, {}, barrier, {}, {});
  });
}

size_t CommandBuffer::dispatch(const Pipeline& pipeline, const GridPart& groups, std::span<const std::byte> arguments) {
  std::array<std::byte, 256> constants{};
  std::ranges::copy(arguments, constants.begin() + sizeof(LaunchHeader));
  const auto size = static_cast<uint32_t>(sizeof(LaunchHeader) + arguments.size());
  size_t dispatches = 0;
  for_each_part(groups, device_.capabilities().max_groups, [&](const GridPart& part) {
    const LaunchHeader header{.first_group = part.first, .unused = 0};
    std::memcpy(constants.data(), &header, sizeof(header));
    in_turn(&pipeline, [this, &pipeline, constants, size, count = part.count] {
      if (bound_ != &pipeline) commands_.bindPipeline(vk::PipelineBindPoint::eCompute, *pipeline.handle().pipeline);
      bound_ = &pipeline;
      commands_.pushConstants(*device_.handles().layout, vk::ShaderStageFlagBits::eCompute, 0,
                              vk::ArrayProxy<const std::byte>(size, constants.data()));
      commands_.dispatch(count[0], count[1], count[2]);
    });
    ++dispatches;
  });
  return dispatches;
}

void CommandBuffer::copy(Address target, Address source, size_t size) {
  if (const auto& kernel = device_.handles().short_copy; kernel && queue_.computes && size <= ShortCopy::kMaxBytes) {
    const ShortCopy arguments{.target = target, .source = source, .bytes = size};
    dispatch(*kernel, {.count = {1, 1, 1}}, std::as_bytes(std::span(&arguments, 1)));
    return;
  }
  for (size_t done = 0; done < size;) {
    const BufferOffset from = device_.buffers().locate(source + done);
    const BufferOffset to = device_.buffers().locate(target + done);
    const size_t bytes = std::min({size - done, from.bytes_left, to.bytes_left});
    const vk::BufferCopy region{.srcOffset = from.offset, .dstOffset = to.offset, .size = bytes};
    in_turn(nullptr, [this, from, to, region] { commands_.copyBuffer(from.buffer, to.buffer, region); });
    done += bytes;
  }
}

void CommandBuffer::end() {
  catch_up(/*wait=*/true);
  const Scope scope = scope_of(queue_);
  const vk::MemoryBarrier to_host{.srcAccessMask = scope.writes, .dstAccessMask = Flag::eHostRead};
  commands_.pipelineBarrier(scope.stages, Stage::eHost, {}, to_host, {}, {});
  commands_.end();
}

}  // namespace torch_vk::runtime
