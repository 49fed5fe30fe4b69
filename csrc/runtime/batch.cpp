#include "runtime/batch.h"

#include <algorithm>
#include <cstring>

#include "runtime/buffer.h"
#include "runtime/counters.h"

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

Batch::Batch(const Device& device, Queue& queue)
    : device_(device),
      queue_(queue),
      pool_(device.handles().device, {.queueFamilyIndex = queue.family}),
      commands_(std::move(
          device.handles().device.allocateCommandBuffers({.commandPool = *pool_, .commandBufferCount = 1})[0])) {}

void Batch::prepare() {
  if (prepared_) return;
  pool_.reset();
  commands_.begin({.flags = vk::CommandBufferUsageFlagBits::eOneTimeSubmit});
  bound_ = nullptr;
  kept_.clear();
  query_pages_.clear();
  awaited_semaphores_.clear();
  awaited_tickets_.clear();
  prepared_ = true;
}

void Batch::begin(Ticket ticket) {
  prepare();
  prepared_ = false;
  ticket_ = ticket;
}

void Batch::barrier() {
  const auto [stages, writes, reads] = scope_of(queue_);
  const vk::MemoryBarrier barrier{.srcAccessMask = writes, .dstAccessMask = reads | writes};
  commands_.pipelineBarrier(stages, stages, {}, barrier, {}, {});
}

void Batch::dispatch(const Pipeline& pipeline, const std::array<uint32_t, 3>& groups,
                     std::span<std::byte> push_constants) {
  if (std::exchange(bound_, &pipeline) != &pipeline) {
    commands_.bindPipeline(vk::PipelineBindPoint::eCompute, *pipeline.handle().pipeline);
  }
  const auto& limit = device_.capabilities().max_groups;
  const auto part = [&](size_t axis, uint32_t first) { return std::min(limit[axis], groups[axis] - first); };
  const vk::ArrayProxy<const std::byte> bytes(static_cast<uint32_t>(push_constants.size()), push_constants.data());
  for (uint32_t z = 0; z < groups[2]; z += part(2, z)) {
    for (uint32_t y = 0; y < groups[1]; y += part(1, y)) {
      for (uint32_t x = 0; x < groups[0]; x += part(0, x)) {
        const LaunchHeader header{.first_group = {x, y, z}, .unused = 0};
        std::memcpy(push_constants.data(), &header, sizeof(header));
        commands_.pushConstants(*device_.handles().layout, vk::ShaderStageFlagBits::eCompute, 0, bytes);
        commands_.dispatch(part(0, x), part(1, y), part(2, z));
        counters.dispatches.add();
      }
    }
  }
}

void Batch::copy(Address target, Address source, size_t size) {
  const BufferOffset from = device_.buffers().locate(source);
  const BufferOffset to = device_.buffers().locate(target);
  commands_.copyBuffer(from.buffer, to.buffer,
                       vk::BufferCopy{.srcOffset = from.offset, .dstOffset = to.offset, .size = size});
}

Timestamp Batch::timestamp(std::shared_ptr<QueryPage>& page) {
  if (!page || page->used == QueryPage::kSize) {
    page = std::make_shared<QueryPage>(device_.handles());
    commands_.resetQueryPool(*page->pool, 0, QueryPage::kSize);
  }
  if (query_pages_.empty() || query_pages_.back() != page) query_pages_.push_back(page);
  commands_.writeTimestamp(Stage::eBottomOfPipe, *page->pool, page->used);
  return {.page = page, .index = page->used++};
}

void Batch::wait_for(vk::Semaphore semaphore, Ticket ticket) {
  awaited_semaphores_.push_back(semaphore);
  awaited_tickets_.push_back(ticket);
}

void Batch::submit(vk::Semaphore semaphore) {
  const Scope scope = scope_of(queue_);
  const vk::MemoryBarrier to_host{.srcAccessMask = scope.writes, .dstAccessMask = Flag::eHostRead};
  commands_.pipelineBarrier(scope.stages, Stage::eHost, {}, to_host, {}, {});
  commands_.end();

  const auto waits = static_cast<uint32_t>(awaited_tickets_.size());
  const std::vector<vk::PipelineStageFlags> waiting_stages(waits, Stage::eAllCommands);
  const vk::TimelineSemaphoreSubmitInfo tickets{.waitSemaphoreValueCount = waits,
                                                .pWaitSemaphoreValues = awaited_tickets_.data(),
                                                .signalSemaphoreValueCount = 1,
                                                .pSignalSemaphoreValues = &ticket_};
  const std::scoped_lock lock(queue_.mutex);
  queue_.handle.submit(vk::SubmitInfo{.pNext = &tickets,
                                      .waitSemaphoreCount = waits,
                                      .pWaitSemaphores = awaited_semaphores_.data(),
                                      .pWaitDstStageMask = waiting_stages.data(),
                                      .commandBufferCount = 1,
                                      .pCommandBuffers = &*commands_,
                                      .signalSemaphoreCount = 1,
                                      .pSignalSemaphores = &semaphore});
  counters.submits.add();
}

}  // namespace torch_vk::runtime
