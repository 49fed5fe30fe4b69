#include "runtime/transfer.h"

#include <algorithm>
#include <cstring>

#include "runtime/buffer.h"
#include "runtime/counters.h"
#include "runtime/late_errors/kernel_errors.h"

namespace torch_vk::runtime {
namespace {

// The host copies one piece while the device copies another. Larger pieces take fewer submissions and overlap less.
constexpr size_t kPieceBytes = size_t{8} << 20;
// A smaller copy takes less time than the two more submissions that overlapping it costs.
constexpr size_t kOverlappedBytes = size_t{1} << 20;

// The device's address for `pointer` if that is pinned, or zero. The memory is then kept until the stream is done.
Address use_pinned(Stream& stream, const void* pointer) {
  Block* block = stream.device().host_memory().find_mapped(pointer);
  if (block == nullptr) return 0;
  block->allocator().record_use(*block, stream);
  return block->address() + (static_cast<const std::byte*>(pointer) - block->mapped());
}

// A large copy that the host does not wait for is handed to the stream of its direction, where it can run
// beside other streams' kernels. `stream` waits for it. A profile keeps it on `stream`, which has a clock.
void copy_pinned(Stream& stream, Address target, Address source, size_t size, CommandKind kind, bool non_blocking) {
  if (non_blocking && size >= kOverlappedBytes && command_observer.load(std::memory_order_relaxed) == nullptr) {
    const Device::Handles& handles = stream.device().handles();
    Stream& copier = kind == CommandKind::upload ? *handles.upload_stream : *handles.download_stream;
    copier.wait_for(stream, stream.ticket());
    copier.copy(target, source, size, kind);
    stream.wait_for(copier, copier.ticket());
  } else {
    stream.copy(target, source, size, kind);
  }
  non_blocking ? stream.submit() : stream.synchronize();
}

// Calls `visit` with the mapping of each block that a range of unified memory lies in, and its part of the range.
template <class Visit>
void for_each_mapping(Device& device, Address address, size_t size, Visit visit) {
  for (size_t offset = 0; offset < size;) {
    const BufferOffset place = device.buffers().locate(address + offset);
    const size_t bytes = std::min(size - offset, place.bytes_left);
    visit(place.mapped, offset, bytes);
    offset += bytes;
  }
}

Allocation staging(Stream& stream, size_t size) {
  Allocation block = stream.device().host_memory().allocate(size, nullptr);
  block->allocator().record_use(*block, stream);
  return block;
}

void upload_staged(Stream& stream, Address target, const std::byte* source, size_t size) {
  Ticket previous = 0;
  for (size_t offset = 0; offset < size; offset += kPieceBytes) {
    const size_t bytes = std::min(kPieceBytes, size - offset);
    const Allocation piece = staging(stream, bytes);
    std::memcpy(piece->mapped(), source + offset, bytes);
    stream.copy(target + offset, piece->address(), bytes, CommandKind::upload);
    if (size <= kPieceBytes) break;
    // Bounds the staging memory of a large tensor to two pieces.
    stream.submit();
    stream.wait(std::exchange(previous, stream.ticket()));
  }
}

void download_staged(Stream& stream, std::byte* target, Address source, size_t size) {
  struct Piece {
    Allocation memory;
    Ticket ticket = 0;
  };
  const auto piece_bytes = [&](size_t offset) { return std::min(kPieceBytes, size - offset); };
  const auto request = [&](size_t offset) {
    if (offset >= size) return Piece{};
    Allocation memory = staging(stream, piece_bytes(offset));
    stream.copy(memory->address(), source + offset, piece_bytes(offset), CommandKind::download);
    stream.submit();
    return Piece{.memory = std::move(memory), .ticket = stream.ticket()};
  };
  Piece next = request(0);
  for (size_t offset = 0; offset < size; offset += kPieceBytes) {
    const Piece piece = std::exchange(next, request(offset + kPieceBytes));
    stream.wait(piece.ticket);
    std::memcpy(target + offset, piece.memory->mapped(), piece_bytes(offset));
  }
}

// A replay reads pinned memory as it then is, if the copy is non-blocking. Any other source is copied now.
void capture_upload(Stream& stream, Address target, const void* source, size_t size, bool non_blocking) {
  if (const Address pinned = non_blocking ? use_pinned(stream, source) : 0) {
    return stream.copy(target, pinned, size, CommandKind::upload);
  }
  const Allocation snapshot = staging(stream, size);
  std::memcpy(snapshot->mapped(), source, size);
  stream.copy(target, snapshot->address(), size, CommandKind::upload);
}

}  // namespace

void upload(Stream& stream, Address target, const void* source, size_t size, bool non_blocking) {
  if (size == 0) return;
  if (stream.capture()) return capture_upload(stream, target, source, size, non_blocking);
  counters.bytes_to_device.add(size);
  Device& device = stream.device();
  if (device.capabilities().unified_memory && stream.reached(stream.ticket())) {
    for_each_mapping(device, target, size, [&](std::byte* mapped, size_t offset, size_t bytes) {
      std::memcpy(mapped, static_cast<const std::byte*>(source) + offset, bytes);
    });
  } else if (const Address pinned = use_pinned(stream, source)) {
    copy_pinned(stream, target, pinned, size, CommandKind::upload, non_blocking);
  } else {
    upload_staged(stream, target, static_cast<const std::byte*>(source), size);
  }
}

void download(Stream& stream, void* target, Address source, size_t size, bool non_blocking) {
  if (size == 0) return;
  if (const Address pinned = non_blocking && stream.capture() ? use_pinned(stream, target) : 0) {
    return stream.copy(pinned, source, size, CommandKind::download);
  }
  stream.check_not_capturing(
      "read a tensor's values on the host (as item(), cpu(), print, `if` and operators whose result's shape depends on "
      "values do)");
  counters.bytes_to_host.add(size);
  Device& device = stream.device();
  if (const Address pinned = use_pinned(stream, target)) {
    copy_pinned(stream, pinned, source, size, CommandKind::download, non_blocking);
  } else if (device.capabilities().unified_memory) {
    device.errors().note_command(stream, std::array{Access{.begin = source, .end = source + size, .writes = false}});
    stream.synchronize();
    for_each_mapping(device, source, size, [&](const std::byte* mapped, size_t offset, size_t bytes) {
      std::memcpy(static_cast<std::byte*>(target) + offset, mapped, bytes);
    });
  } else {
    download_staged(stream, static_cast<std::byte*>(target), source, size);
  }
}

}  // namespace torch_vk::runtime
