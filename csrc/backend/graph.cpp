#include "backend/graph.h"

#include <algorithm>
#include <fstream>
#include <list>

#include "backend/bindings.h"
#include "backend/device.h"
#include "backend/host_inputs.h"
#include "backend/lazy_clone.h"
#include "backend/pointer.h"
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

std::atomic<int64_t> last_capture_number{0};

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

  const int64_t number = ++last_capture_number;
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

std::shared_ptr<Graph::Recording> current_recording(c10::DeviceIndex device) {
  return std::static_pointer_cast<Graph::Recording>(current_runtime_stream(device).capture());
}

// Zero if the current stream is not capturing.
int64_t capture_number() {
  return is_current_stream_capturing(current_device()) ? current_recording(current_device())->number : 0;
}

// The current capture will not keep these tensors' memory alive. Its owner checks their addresses before each replay.
void release_from_capture(at::TensorList tensors) {
  const auto recording = current_recording(current_device());
  TORCH_CHECK(recording, "release_from_capture: the current stream is not capturing");
  for (const at::Tensor& tensor : tensors) recording->release(address_of(tensor.storage().data()));
}

}  // namespace

c10::MempoolId_t new_pool_id() {
  static std::atomic<c10::CaptureId_t> last{0};
  return {0, ++last};
}

bool is_bound_to_graph(const void* pointer) {
  const c10::DeviceIndex device = device_index_of(pointer);
  return is_current_stream_capturing(device) || runtime::Graph::any_holds(open_device(device), address_of(pointer));
}

bool is_current_stream_capturing(c10::DeviceIndex device) {
  return !in_bad_fork() && device_if_open(device) != nullptr && current_runtime_stream(device).capture() != nullptr;
}

std::optional<StoredDraw> capture_draw(const std::optional<at::Generator>& generator, c10::Device device) {
  const auto recording = current_recording(device.index());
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
  materialize_lazy_clones();
  runtime::Stream& stream = current_runtime_stream(current_device());
  pool_ = pool == c10::MempoolId_t{} ? new_pool_id() : pool;
  auto recording = make_recording(stream.device(), pool_);
  recording->capture_from(stream);
  recording_ = std::move(recording);
  host_inputs_ = std::make_unique<HostInputs>();
  capturing_ = true;
}

void Graph::capture_end() {
  TORCH_CHECK(capturing_, "capture_end: this graph is not capturing. Call capture_begin first.");
  capturing_ = false;
  auto recording = std::move(recording_);
  auto host_inputs = std::move(host_inputs_);
  recording->stop();
  host_inputs->finish();
  recording->instantiate();
  recording_ = std::move(recording);
  host_inputs_ = std::move(host_inputs);
}

void Graph::check_captured(const char* method) const {
  TORCH_CHECK(recording_ && !capturing_, method, ": this graph holds no finished capture");
}

void Graph::replay() {
  check_captured("replay");
  const c10::Device device(kVk, index_of(recording_->device()));
  runtime::Stream& stream = current_runtime_stream(device.index());
  stream.check_not_capturing("replay a graph");
  host_inputs_->check_unchanged();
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
  if (std::exchange(capturing_, false) && recording_) {
    recording_->stop();
    host_inputs_->abandon();
  }
  recording_.reset();
  host_inputs_.reset();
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

TORCH_LIBRARY_FRAGMENT(torch_vk, m) {
  define_binding(m, "capture_number", capture_number);
  define_binding(m, "capture_has_read_an_array", HostInputs::has_read_an_array);
  // Does nothing but show a capture the CPU tensors that generated C++ may use, which calls no operator.
  m.def("compiled_graph(Tensor(a!)[] inputs) -> ()", [](at::TensorList /*inputs*/) {});
  hide_from_modes(m, "compiled_graph");
  define_binding(m, "release_from_capture", release_from_capture);
}

}  // namespace torch_vk
