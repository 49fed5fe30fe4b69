#include "backend/graph.h"

#include <algorithm>
#include <fstream>
#include <list>

#include "backend/device.h"
#include "backend/stream.h"
#include "runtime/graph.h"
#include "runtime/transfer.h"

namespace torch_vk {
namespace {

// A generator that a graph draws from. During the capture it advances as ever, so that activation checkpointing can
// rewind it, and a kernel is given only its distance from `start`.
struct Draws {
  at::Generator generator;
  PhiloxState start;
  runtime::Address state;
  uint64_t count;
};

}  // namespace

struct Graph::Recording final : runtime::Graph {
  using runtime::Graph::Graph;

  // Leaves the generators as they were before, since nothing has been drawn.
  void stop() {
    end_capture();
    for (Draws& each : draws) {
      const std::scoped_lock lock(each.generator.mutex());
      if (each.generator.current_seed() == each.start.seed) each.generator.set_offset(each.start.offset);
    }
  }

  std::mutex draws_mutex;
  std::vector<Draws> draws;
};

namespace {

std::shared_ptr<Graph::Recording> make_recording(runtime::Device& device, c10::MempoolId_t id) {
  struct Named {
    explicit Named(runtime::Device& device) : pool(device) {}

    c10::MempoolId_t id;
    runtime::GraphPool pool;
  };
  // Tensors outlive their graphs, and the allocator points to their pools: those are renamed, never destroyed.
  static auto& pools = *new std::array<std::list<Named>, kMaxDevices>;
  static std::mutex mutex;
  const std::scoped_lock lock(mutex);
  std::list<Named>& known = pools[index_of(device)];
  auto found = std::ranges::find(known, id, &Named::id);
  if (found == known.end()) found = std::ranges::find_if(known, [](const Named& n) { return n.pool.is_unused(); });
  Named& named = found != known.end() ? *found : known.emplace_back(device);
  named.id = id;
  return std::make_shared<Graph::Recording>(named.pool);
}

}  // namespace

c10::MempoolId_t new_pool_id() {
  static std::atomic<c10::CaptureId_t> last{0};
  return {0, ++last};
}

bool is_current_stream_capturing(c10::DeviceIndex device) {
  return !in_bad_fork() && device_if_open(device) != nullptr && current_runtime_stream(device).capture() != nullptr;
}

std::optional<StoredDraw> capture_draw(const std::optional<at::Generator>& generator, c10::Device device) {
  const auto recording = std::static_pointer_cast<Graph::Recording>(current_runtime_stream(device.index()).capture());
  if (!recording) return std::nullopt;
  const at::Generator& source = generator && generator->defined() ? *generator : default_generator(device.index());
  const PhiloxState now = advance_generator(source, device, 1);

  const std::scoped_lock lock(recording->draws_mutex);
  std::vector<Draws>& draws = recording->draws;
  auto found = std::ranges::find_if(draws, [&](const Draws& each) { return each.generator == source; });
  if (found == draws.end()) found = draws.insert(found, {source, now, recording->add_parameter(sizeof(now)), 0});
  TORCH_CHECK(now.seed == found->start.seed && now.offset >= found->start.offset,
              "A generator was set to a state from before the graph's capture, which a replay cannot repeat");
  const uint64_t offset = now.offset - found->start.offset;
  found->count = std::max(found->count, offset + 1);
  return StoredDraw{.state = found->state, .offset = offset};
}

Graph::Graph() = default;

Graph::~Graph() { reset(); }

void Graph::capture_begin(c10::MempoolId_t pool) {
  TORCH_CHECK(!recording_, "This graph already holds a capture. Call reset() first, or make another graph.");
  runtime::Stream& stream = current_runtime_stream(current_device());
  pool_ = pool == c10::MempoolId_t{} ? new_pool_id() : pool;
  auto recording = make_recording(stream.device(), pool_);
  recording->capture_from(stream);
  recording_ = std::move(recording);
  capturing_ = true;
}

void Graph::capture_end() {
  TORCH_CHECK(capturing_, "capture_end: this graph is not capturing. Call capture_begin first.");
  capturing_ = false;
  auto recording = std::move(recording_);
  recording->stop();
  recording->instantiate();
  recording_ = std::move(recording);
}

void Graph::check_captured(const char* method) const {
  TORCH_CHECK(recording_ && !capturing_, method, ": this graph holds no finished capture");
}

void Graph::replay() {
  check_captured("replay");
  const c10::Device device(kVk, index_of(recording_->device()));
  runtime::Stream& stream = current_runtime_stream(device.index());
  stream.check_not_capturing("replay a graph");
  if (last_stream_ != nullptr) stream.wait_for(*last_stream_, last_ticket_);
  for (const Draws& draws : recording_->draws) {
    const PhiloxState state = advance_generator(draws.generator, device, draws.count);
    runtime::upload(stream, draws.state, &state, sizeof(state), /*non_blocking=*/true);
  }
  stream.replay(recording_);
  last_stream_ = &stream;
  last_ticket_ = stream.ticket();
}

void Graph::reset() {
  // A forked child must not call the driver.
  if (in_bad_fork()) static_cast<void>(new auto(std::move(recording_)));
  if (std::exchange(capturing_, false) && recording_) recording_->stop();
  recording_.reset();
  last_stream_ = nullptr;
}

c10::MempoolId_t Graph::pool() const {
  check_captured("pool");
  return pool_;
}

void Graph::dump(const std::string& path) const {
  check_captured("debug_dump");
  std::ofstream file(path);
  recording_->describe(file);
  TORCH_CHECK(file.flush(), "debug_dump: could not write ", path);
}

}  // namespace torch_vk
