// A caching allocator: cuts blocks from large segments and reuses them in stream order.
#pragma once

#include <cstddef>
#include <functional>
#include <limits>
#include <map>
#include <memory>
#include <mutex>
#include <set>
#include <utility>
#include <vector>

#include "runtime/address.h"
#include "runtime/timeline.h"

namespace torch_vk::runtime {

// One allocation from the driver.
struct Memory {
  virtual ~Memory() = default;

  Address address = 0;
  std::byte* mapped = nullptr;  // Null unless the host can reach it.
  size_t size = 0;
};

class Allocator;

// A range of a segment. The blocks of a segment form a list in address order.
class Block {
 public:
  Address address() const { return segment_->memory->address + offset_; }
  std::byte* mapped() const { return segment_->memory->mapped ? segment_->memory->mapped + offset_ : nullptr; }
  size_t size() const { return size_; }
  Allocator& allocator() const { return *segment_->allocator; }
  // The one that it was allocated for.
  const Timeline* stream() const { return segment_->stream; }

 private:
  friend class Allocator;

  struct Segment {
    Allocator* allocator;
    std::unique_ptr<Memory> memory;
    Timeline* stream;  // Its work may reuse a freed block at once. Null for memory that the host writes.
    bool small;
    bool adopted = false;  // Its one block is never handed out again.
    Block* first = nullptr;
    Ticket last_freed = 0;  // Work on `stream` up to here may still use the free blocks.
  };

  Segment* segment_ = nullptr;
  size_t offset_ = 0;
  size_t size_ = 0;
  Block* previous_ = nullptr;
  Block* next_ = nullptr;
  bool cached_ = false;
  uint32_t owners_ = 0;
  std::vector<std::pair<Timeline*, Ticket>> other_users_;  // Tickets are taken when the block is freed.
};

struct FreeBlock {
  void operator()(Block* block) const;
};
using Allocation = std::unique_ptr<Block, FreeBlock>;

struct Usage {
  void add(int64_t amount);

  int64_t current = 0;
  int64_t peak = 0;
  int64_t added = 0;
  int64_t removed = 0;
};

struct MemoryStats {
  Usage blocks;
  Usage allocated_bytes;
  Usage segments;
  Usage reserved_bytes;
  int64_t retries = 0;
  int64_t failures = 0;
};

class Allocator {
 public:
  // Returns null when the driver has no memory left.
  using Source = std::function<std::unique_ptr<Memory>(size_t size)>;

  static constexpr size_t kAlignment = 512;

  Allocator(Source source, size_t largest_allocation);
  ~Allocator();

  // A block for work on `stream`, or with none, a block that no work is using. Throws OutOfMemory.
  Allocation allocate(size_t size, Timeline* stream);
  // A block for all of some memory that was got elsewhere. Once the block is freed and no work uses it, the memory is
  // released at the next `adopt` or `release_cache`.
  Allocation adopt(std::unique_ptr<Memory> memory, Timeline& stream);
  // Once freed, `block` is not reused until `stream` has run all that it had recorded by then.
  void record_use(Block& block, Timeline& stream);
  // Another owner of the live block that holds `address`, or null. A block is freed with its last owner.
  Allocation share(Address address);
  // The live block whose mapping holds `pointer`, or null.
  Block* find_mapped(const void* pointer);
  // Waits for the work that uses free blocks, then returns every unused segment to the driver.
  void release_cache();
  bool has_segment_of(const Timeline& stream);

  void set_limit(size_t reserved_bytes);
  MemoryStats stats();
  void reset_peak_stats();
  void reset_accumulated_stats();

 private:
  friend struct FreeBlock;
  using Segment = Block::Segment;

  struct BestFit {
    bool operator()(const Block* a, const Block* b) const;
  };

  static Block* block_at(const Segment& segment, size_t offset);

  void free(Block* block);
  Block* try_allocate(size_t size, Timeline* stream, bool exact_segment);
  Block* take_cached(size_t size, Timeline* stream);
  Block* add_segment(std::unique_ptr<Memory> memory, Timeline* stream, bool small);
  Block* hand_out(Block* block);
  void release_idle_segments(bool only_adopted);
  void split(Block* block, size_t size);
  void cache(Block* block);
  void reclaim_deferred();

  const Source source_;
  const size_t largest_allocation_;
  std::mutex mutex_;
  size_t limit_ = std::numeric_limits<size_t>::max();
  std::map<Address, std::unique_ptr<Segment>> segments_;
  std::map<const std::byte*, Segment*> mapped_segments_;
  std::set<Block*, BestFit> cached_;
  std::vector<Block*> deferred_;  // Freed, but other streams may still use them.
  MemoryStats stats_;
};

}  // namespace torch_vk::runtime
