// A command buffer, and whatever must live until it has run.
#pragma once

#include <span>
#include <vector>

#include "runtime/allocator.h"
#include "runtime/handles.h"
#include "runtime/timestamp.h"

namespace torch_vk::runtime {

class Batch {
 public:
  Batch(const Device& device, Queue& queue);

  // Forgets the previous use, which must have finished. This is the slow part of `begin`, and may be done ahead of it.
  void prepare();
  void begin(Ticket ticket);
  void barrier();
  // `push_constants` opens with a LaunchHeader, which this fills in.
  void dispatch(const Pipeline& pipeline, const std::array<uint32_t, 3>& groups, std::span<std::byte> push_constants);
  void copy(Address target, Address source, size_t size);
  // Takes the next query of `page`, or starts a new page there.
  Timestamp timestamp(std::shared_ptr<QueryPage>& page);
  void keep(Allocation allocation) { kept_.push_back(std::move(allocation)); }
  // Nothing in this batch, or after it on the queue, starts before `semaphore` reaches `ticket`.
  void wait_for(vk::Semaphore semaphore, Ticket ticket);
  // `semaphore` reaches this batch's ticket when it has run and the host can see what it wrote.
  void submit(vk::Semaphore semaphore);

  Ticket ticket() const { return ticket_; }

 private:
  const Device& device_;
  Queue& queue_;
  vk::raii::CommandPool pool_;
  vk::raii::CommandBuffer commands_;
  Ticket ticket_ = 0;
  bool prepared_ = false;
  const Pipeline* bound_ = nullptr;
  std::vector<Allocation> kept_;
  std::vector<std::shared_ptr<QueryPage>> query_pages_;
  std::vector<vk::Semaphore> awaited_semaphores_;
  std::vector<Ticket> awaited_tickets_;
};

}  // namespace torch_vk::runtime
