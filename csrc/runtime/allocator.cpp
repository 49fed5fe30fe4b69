#include "runtime/allocator.h"

#include <algorithm>
#include <iomanip>
#include <sstream>
#include <tuple>

#include "runtime/error.h"

namespace torch_vk::runtime {
namespace {

constexpr size_t kMiB = size_t{1} << 20;
// Small blocks have segments of their own, so that a long-lived one never pins a large segment.
constexpr size_t kLargestSmallBlock = kMiB;
// Larger segments trade unused memory against calls to the driver, which may allow only 4,096 allocations.
constexpr size_t kSmallSegment = 4 * kMiB;
constexpr size_t kSharedSegment = 32 * kMiB;
constexpr size_t kSegmentStep = 2 * kMiB;

size_t round_up(size_t size, size_t step) { return (size + step - 1) / step * step; }

size_t segment_size_for(size_t size) {
  if (size <= kLargestSmallBlock) return kSmallSegment;
  return size <= kSharedSegment / 2 ? kSharedSegment : round_up(size, kSegmentStep);
}

std::string mebibytes(size_t bytes) {
  std::ostringstream text;
  text << std::fixed << std::setprecision(2) << static_cast<double>(bytes) / kMiB << " MiB";
  return text.str();
}

}  // namespace

void Usage::add(int64_t amount) {
  current += amount;
  peak = std::max(peak, current);
  (amount > 0 ? added : removed) += std::abs(amount);
}

void FreeBlock::operator()(Block* block) const { block->allocator().free(block); }

bool Allocator::BestFit::operator()(const Block* a, const Block* b) const {
  const auto key = [](const Block* block) {
    const Segment& segment = *block->segment_;
    return std::tuple(reinterpret_cast<uintptr_t>(segment.stream), segment.adopted, segment.small, block->size_,
                      segment.memory ? block->address() : 0);
  };
  return key(a) < key(b);
}

Allocator::Allocator(Source source, size_t largest_allocation)
    : source_(std::move(source)), largest_allocation_(largest_allocation / kAlignment * kAlignment) {}

Allocator::~Allocator() {
  for (const auto& [address, segment] : segments_) {
    for (Block* block = segment->first; block != nullptr;) delete std::exchange(block, block->next_);
  }
}

Allocation Allocator::allocate(size_t size, Timeline* stream) {
  if (size > largest_allocation_) {
    throw OutOfMemory("Tried to allocate " + mebibytes(size) + ", but this device's largest allocation is " +
                      mebibytes(largest_allocation_) + ".");
  }
  size = round_up(std::max<size_t>(size, 1), kAlignment);
  if (Block* block = try_allocate(size, stream, /*exact_segment=*/false)) return Allocation(block);
  release_cache();
  Block* block = try_allocate(size, stream, /*exact_segment=*/true);

  const std::scoped_lock lock(mutex_);
  ++stats_.retries;
  if (block != nullptr) return Allocation(block);
  ++stats_.failures;
  const bool limited = limit_ != std::numeric_limits<size_t>::max();
  throw OutOfMemory("Tried to allocate " + mebibytes(size) + ", with " + mebibytes(stats_.allocated_bytes.current) +
                    " allocated and " + mebibytes(stats_.reserved_bytes.current) + " reserved" +
                    (limited ? " of the " + mebibytes(limit_) + " allowed." : "."));
}

Block* Allocator::try_allocate(size_t size, Timeline* stream, bool exact_segment) {
  const std::scoped_lock lock(mutex_);
  Block* block = take_cached(size, stream);
  if (block == nullptr && !deferred_.empty()) {
    reclaim_deferred();
    block = take_cached(size, stream);
  }
  if (block == nullptr) {
    const size_t segment_size = exact_segment ? size : std::min(segment_size_for(size), largest_allocation_);
    if (static_cast<size_t>(stats_.reserved_bytes.current) + segment_size > limit_) return nullptr;
    std::unique_ptr<Memory> memory = source_(segment_size);
    if (!memory) return nullptr;
    block = add_segment(std::move(memory), stream, size <= kLargestSmallBlock);
  }
  if (block->size_ > size) split(block, size);
  return hand_out(block);
}

Block* Allocator::hand_out(Block* block) {
  block->owners_ = 1;
  stats_.blocks.add(1);
  stats_.allocated_bytes.add(static_cast<int64_t>(block->size_));
  return block;
}

Allocation Allocator::adopt(std::unique_ptr<Memory> memory, Timeline& stream) {
  const std::scoped_lock lock(mutex_);
  release_idle_segments(/*only_adopted=*/true);
  Block* block = add_segment(std::move(memory), &stream, /*small=*/false);
  block->segment_->adopted = true;
  return Allocation(hand_out(block));
}

Block* Allocator::take_cached(size_t size, Timeline* stream) {
  Segment pool{.allocator = this, .memory = nullptr, .stream = stream, .small = size <= kLargestSmallBlock};
  Block wanted;
  wanted.segment_ = &pool;
  wanted.size_ = size;
  const auto found = cached_.lower_bound(&wanted);
  if (found == cached_.end()) return nullptr;
  Block* block = *found;
  if (block->segment_->stream != stream || block->segment_->small != pool.small || block->segment_->adopted)
    return nullptr;
  cached_.erase(found);
  block->cached_ = false;
  return block;
}

Block* Allocator::add_segment(std::unique_ptr<Memory> memory, Timeline* stream, bool small) {
  const size_t size = memory->size;
  auto& segment = segments_[memory->address];
  segment = std::make_unique<Segment>(
      Segment{.allocator = this, .memory = std::move(memory), .stream = stream, .small = small, .first = new Block});
  if (segment->memory->mapped != nullptr) mapped_segments_[segment->memory->mapped] = segment.get();
  segment->first->segment_ = segment.get();
  segment->first->size_ = size;
  stats_.segments.add(1);
  stats_.reserved_bytes.add(static_cast<int64_t>(size));
  return segment->first;
}

void Allocator::split(Block* block, size_t size) {
  auto* rest = new Block;
  rest->segment_ = block->segment_;
  rest->offset_ = block->offset_ + size;
  rest->size_ = std::exchange(block->size_, size) - size;
  rest->previous_ = block;
  rest->next_ = std::exchange(block->next_, rest);
  if (rest->next_ != nullptr) rest->next_->previous_ = rest;
  rest->cached_ = true;
  cached_.insert(rest);
}

void Allocator::free(Block* block) {
  const std::scoped_lock lock(mutex_);
  if (--block->owners_ > 0) return;
  stats_.blocks.add(-1);
  stats_.allocated_bytes.add(-static_cast<int64_t>(block->size_));
  if (const Timeline* stream = block->segment_->stream) block->segment_->last_freed = stream->ticket();
  if (block->other_users_.empty()) return cache(block);
  for (auto& [stream, ticket] : block->other_users_) ticket = stream->ticket();
  deferred_.push_back(block);
}

// Merges the block with its cached neighbours. The lower block always survives, so `Segment::first` stays valid.
void Allocator::cache(Block* block) {
  const auto absorb_next = [](Block* lower) {
    const std::unique_ptr<Block> upper(lower->next_);
    lower->size_ += upper->size_;
    lower->next_ = upper->next_;
    if (lower->next_ != nullptr) lower->next_->previous_ = lower;
  };
  if (block->next_ != nullptr && block->next_->cached_) {
    cached_.erase(block->next_);
    absorb_next(block);
  }
  if (block->previous_ != nullptr && block->previous_->cached_) {
    block = block->previous_;
    cached_.erase(block);
    absorb_next(block);
  }
  block->cached_ = true;
  cached_.insert(block);
}

void Allocator::reclaim_deferred() {
  for (Block* block : deferred_) {
    std::erase_if(block->other_users_, [](const auto& user) { return user.first->reached(user.second); });
  }
  std::erase_if(deferred_, [&](Block* block) {
    const bool unused = block->other_users_.empty();
    if (unused) cache(block);
    return unused;
  });
}

void Allocator::record_use(Block& block, Timeline& stream) {
  const std::scoped_lock lock(mutex_);
  const bool known = std::ranges::any_of(block.other_users_, [&](const auto& user) { return user.first == &stream; });
  if (!known && block.segment_->stream != &stream) block.other_users_.emplace_back(&stream, 0);
}

Block* Allocator::block_at(const Segment& segment, size_t offset) {
  if (offset >= segment.memory->size) return nullptr;
  Block* block = segment.first;
  while (offset >= block->offset_ + block->size_) block = block->next_;
  return block->owners_ > 0 ? block : nullptr;
}

Allocation Allocator::share(Address address) {
  const std::scoped_lock lock(mutex_);
  auto found = segments_.upper_bound(address);
  if (found == segments_.begin()) return nullptr;
  --found;
  Block* block = block_at(*found->second, address - found->first);
  if (block != nullptr) ++block->owners_;
  return Allocation(block);
}

Block* Allocator::find_mapped(const void* pointer) {
  const auto* byte = static_cast<const std::byte*>(pointer);
  const std::scoped_lock lock(mutex_);
  auto found = mapped_segments_.upper_bound(byte);
  if (found == mapped_segments_.begin()) return nullptr;
  const Segment& segment = *(--found)->second;
  return block_at(segment, reinterpret_cast<uintptr_t>(byte) - reinterpret_cast<uintptr_t>(segment.memory->mapped));
}

void Allocator::release_cache() {
  std::vector<std::pair<Timeline*, Ticket>> users;
  std::unique_lock lock(mutex_);
  for (const Block* block : deferred_)
    users.insert(users.end(), block->other_users_.begin(), block->other_users_.end());
  for (const auto& [address, segment] : segments_) {
    if (segment->stream != nullptr) users.emplace_back(segment->stream, segment->last_freed);
  }
  lock.unlock();
  for (const auto& [stream, ticket] : users) stream->wait(ticket);
  lock.lock();
  release_idle_segments(/*only_adopted=*/false);
}

void Allocator::release_idle_segments(bool only_adopted) {
  reclaim_deferred();
  std::erase_if(segments_, [&](const auto& entry) {
    const Segment& segment = *entry.second;
    if ((only_adopted && !segment.adopted) || !segment.first->cached_ || segment.first->next_ != nullptr) return false;
    if (segment.stream != nullptr && !segment.stream->reached(segment.last_freed)) return false;
    cached_.erase(segment.first);
    delete segment.first;
    mapped_segments_.erase(segment.memory->mapped);
    stats_.segments.add(-1);
    stats_.reserved_bytes.add(-static_cast<int64_t>(segment.memory->size));
    return true;
  });
}

bool Allocator::has_segment_of(const Timeline& stream) {
  const std::scoped_lock lock(mutex_);
  return std::ranges::any_of(segments_, [&](const auto& entry) { return entry.second->stream == &stream; });
}

void Allocator::set_limit(size_t reserved_bytes) {
  const std::scoped_lock lock(mutex_);
  limit_ = reserved_bytes;
}

MemoryStats Allocator::stats() {
  const std::scoped_lock lock(mutex_);
  return stats_;
}

void Allocator::reset_peak_stats() {
  const std::scoped_lock lock(mutex_);
  for (Usage* usage : {&stats_.blocks, &stats_.allocated_bytes, &stats_.segments, &stats_.reserved_bytes}) {
    usage->peak = usage->current;
  }
}

void Allocator::reset_accumulated_stats() {
  const std::scoped_lock lock(mutex_);
  for (Usage* usage : {&stats_.blocks, &stats_.allocated_bytes, &stats_.segments, &stats_.reserved_bytes}) {
    usage->added = usage->removed = 0;
  }
  stats_.retries = stats_.failures = 0;
}

}  // namespace torch_vk::runtime
