// One submission: a command buffer, and whatever must live until it has run.
#pragma once

#include <vector>

#include "runtime/allocator.h"
#include "runtime/command_buffer.h"
#include "runtime/timestamp.h"

namespace torch_vk::runtime {

class Batch {
 public:
  Batch(const Device& device, Queue& queue) : device_(device), queue_(queue), commands_(device, queue) {}

  // Forgets the previous use, which must have finished. This is the slow part of `begin`, and may be done ahead of it.
  void prepare();
  void begin(Ticket ticket);
  CommandBuffer& commands() { return commands_; }
  // Takes the next query of `page`, or starts a new page there.
  Timestamp timestamp(std::shared_ptr<QueryPage>& page);
  void keep(Allocation allocation) { kept_.push_back(std::move(allocation)); }
  void keep(std::shared_ptr<const void> owner) { owners_.push_back(std::move(owner)); }
  // Nothing in this batch, or after it on the queue, starts before `semaphore` reaches `ticket`.
  void wait_for(vk::Semaphore semaphore, Ticket ticket);
  // Runs `recorded` after the batch's own commands. Submit the batch next.
  void append(const CommandBuffer& recorded) { appended_ = *recorded.handle(); }
  // `semaphore` reaches this batch's ticket when it has run and the host can see what it wrote.
  // If the driver refuses it, the batch is left ended: it takes no more commands, but can be submitted again.
  void submit(vk::Semaphore semaphore);

  Ticket ticket() const { return ticket_; }
  bool ended() const { return state_ == State::ended; }

 private:
  enum class State : uint8_t { prepared, recording, ended };

  const Device& device_;
  Queue& queue_;
  std::vector<std::shared_ptr<const void>> owners_;  // Of pipelines, which must outlive the commands.
  CommandBuffer commands_;
  vk::CommandBuffer appended_;
  Ticket ticket_ = 0;
  State state_ = State::ended;
  std::vector<Allocation> kept_;
  std::vector<std::shared_ptr<QueryPage>> query_pages_;
  std::vector<vk::Semaphore> awaited_semaphores_;
  std::vector<Ticket> awaited_tickets_;
};

}  // namespace torch_vk::runtime
