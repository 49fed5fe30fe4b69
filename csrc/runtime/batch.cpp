#include "runtime/batch.h"

#include "runtime/counters.h"
#include "runtime/error.h"

namespace torch_vk::runtime {

void Batch::prepare() {
  if (state_ == State::prepared) return;
  commands_.begin(vk::CommandBufferUsageFlagBits::eOneTimeSubmit);
  appended_ = nullptr;
  kept_.clear();
  owners_.clear();
  query_pages_.clear();
  awaited_semaphores_.clear();
  awaited_tickets_.clear();
  state_ = State::prepared;
}

void Batch::begin(Ticket ticket) {
  prepare();
  state_ = State::recording;
  ticket_ = ticket;
}

Timestamp Batch::timestamp(std::shared_ptr<QueryPage>& page) {
  commands_.catch_up(/*wait=*/true);
  if (!page || page->used == QueryPage::kSize) {
    page = device_.handles().health.repeatable([&] { return std::make_shared<QueryPage>(device_.handles()); });
    commands_.handle().resetQueryPool(*page->pool, 0, QueryPage::kSize);
  }
  if (query_pages_.empty() || query_pages_.back() != page) query_pages_.push_back(page);
  commands_.handle().writeTimestamp(vk::PipelineStageFlagBits::eBottomOfPipe, *page->pool, page->used);
  return {.page = page, .index = page->used++};
}

void Batch::wait_for(vk::Semaphore semaphore, Ticket ticket) {
  awaited_semaphores_.push_back(semaphore);
  awaited_tickets_.push_back(ticket);
}

void Batch::submit(vk::Semaphore semaphore) {
  Health& health = device_.handles().health;
  commands_.catch_up(/*wait=*/true);
  // Recording reports its failures only here, and the commands are then gone.
  if (std::exchange(state_, State::ended) != State::ended) health.vital([&] { commands_.end(); });

  const std::array buffers{*commands_.handle(), appended_};
  const auto waits = static_cast<uint32_t>(awaited_tickets_.size());
  const std::vector<vk::PipelineStageFlags> waiting_stages(waits, vk::PipelineStageFlagBits::eAllCommands);
  const vk::TimelineSemaphoreSubmitInfo tickets{.waitSemaphoreValueCount = waits,
                                                .pWaitSemaphoreValues = awaited_tickets_.data(),
                                                .signalSemaphoreValueCount = 1,
                                                .pSignalSemaphoreValues = &ticket_};
  const std::scoped_lock lock(queue_.mutex);
  health.repeatable([&] {
    queue_.handle.submit(vk::SubmitInfo{.pNext = &tickets,
                                        .waitSemaphoreCount = waits,
                                        .pWaitSemaphores = awaited_semaphores_.data(),
                                        .pWaitDstStageMask = waiting_stages.data(),
                                        .commandBufferCount = appended_ ? 2U : 1U,
                                        .pCommandBuffers = buffers.data(),
                                        .signalSemaphoreCount = 1,
                                        .pSignalSemaphores = &semaphore});
  });
  counters.submits.add();
  if (ClockKeeper* keeper = device_.handles().clock_keeper) keeper->note_work();
}

}  // namespace torch_vk::runtime
