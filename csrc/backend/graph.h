// Graph capture as PyTorch sees it: memory pools by their ids, and generators that draw anew in each replay.
#pragma once

#include <c10/core/Allocator.h>

#include <memory>
#include <optional>
#include <string>

#include "backend/generator.h"
#include "runtime/stream.h"

namespace torch_vk {

class HostInputs;

// Behind both `torch.vk.Graph` and `torch.accelerator.Graph`. One thread may use it at a time.
class Graph {
 public:
  struct Recording;

  Graph();
  Graph(const Graph&) = delete;
  Graph& operator=(const Graph&) = delete;
  ~Graph();

  // Captures the current stream, and every stream that comes to wait for it. A zero `pool` asks for a new one.
  void capture_begin(c10::MempoolId_t pool);
  // Throws, and leaves the graph empty, if the capture did something on the host that no replay would.
  void capture_end();
  // On the current stream of the graph's device. Throws if a CPU tensor that the capture read has changed.
  void replay();
  // Also abandons a capture.
  void reset();

  c10::MempoolId_t pool() const;
  void dump(const std::string& path) const;

 private:
  void check_captured(const char* method) const;

  std::shared_ptr<Recording> recording_;
  std::unique_ptr<HostInputs> host_inputs_;
  bool capturing_ = false;
  c10::MempoolId_t pool_;
  // Replays of one graph never overlap, whatever their streams.
  runtime::Stream* last_stream_ = nullptr;
  runtime::Ticket last_ticket_ = 0;
};

c10::MempoolId_t new_pool_id();

// Opens no device.
bool is_current_stream_capturing(c10::DeviceIndex device);
// Whether the device memory at `pointer` must stay where it is: a graph uses it, or one is being captured.
bool is_bound_to_graph(const void* pointer);

// The random sequence `offset` after the PhiloxState that each replay first writes to `state`.
struct StoredDraw {
  runtime::Address state;
  uint64_t offset;
};

// Takes the next sequence of `generator`, or of the device's default one, if the current stream is capturing.
std::optional<StoredDraw> capture_draw(const std::optional<at::Generator>& generator, c10::Device device);

}  // namespace torch_vk
