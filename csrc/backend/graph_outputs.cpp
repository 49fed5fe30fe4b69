#include "backend/graph_outputs.h"

#include <ATen/core/LegacyTypeDispatch.h>
#include <torch/custom_class.h>

#include "backend/allocator.h"
#include "backend/device.h"
#include "backend/pointer.h"
#include "backend/stream.h"
#include "backend/tensor.h"
#include "runtime/graph.h"

namespace torch_vk {
namespace {

// A storage that each replay writes. Every storage that the caller is given on its memory holds a reference to this.
struct Buffer : c10::intrusive_ptr_target {
  Buffer(c10::Storage storage, c10::Stream stream) : storage(std::move(storage)), stream(stream) {}

  const c10::Storage storage;
  const c10::Stream stream;  // Of the replays, which therefore come after its own readers.
  bool copied = false;
  std::atomic<bool> used_on_another_stream{false};
};

void release(void* buffer) { c10::raw::intrusive_ptr::decref(static_cast<Buffer*>(buffer)); }

at::Tensor tensor_on(c10::Storage storage, const at::Tensor& model) {
  return at::detail::make_tensor<c10::TensorImpl>(std::move(storage), model.key_set(), model.dtype());
}

c10::Storage alias_of(c10::intrusive_ptr<Buffer> buffer) {
  const c10::Storage& storage = buffer->storage;
  c10::DataPtr data(storage.mutable_data(), buffer.release(), release, storage.device());
  return {c10::Storage::use_byte_size_t(), storage.nbytes(), std::move(data), storage.allocator(), /*resizable=*/true};
}

c10::Storage copy_of(const c10::Storage& storage) {
  const at::AutoDispatchBelowADInplaceOrView unrecorded;
  return bytes_of(storage).clone().storage();
}

bool is_in_use(const c10::intrusive_ptr<Buffer>& buffer) {
  if (buffer->copied || buffer->storage.nbytes() == 0) return false;
  if (buffer.use_count() > 1 || buffer->used_on_another_stream) return true;
  return runtime::Graph::any_holds(open_device(buffer->storage.device().index()), address_of(buffer->storage.data()));
}

// An output never moves once the caller has it, since streams, graphs and the program itself may know its address.
class GraphOutputs : public torch::CustomClassHolder {
 public:
  // `copied` lists those that the caller gets in memory of their own. The others are given out in place.
  GraphOutputs(std::vector<at::Tensor> outputs, const std::vector<int64_t>& copied) : outputs_(std::move(outputs)) {
    for (const at::Tensor& output : outputs_) {
      const auto found = std::ranges::find_if(
          buffers_, [&](const auto& buffer) { return buffer->storage.is_alias_of(output.storage()); });
      buffer_of_.push_back(found - buffers_.begin());
      if (found != buffers_.end()) continue;
      buffers_.push_back(c10::make_intrusive<Buffer>(output.storage(), current_stream(output.device().index())));
    }
    for (const int64_t index : copied) buffers_[buffer_of_.at(index)]->copied = true;
  }

  // New tensors with the values of the latest replay. Those that shared a storage still do.
  std::vector<at::Tensor> take() {
    std::vector<c10::Storage> storages;
    storages.reserve(buffers_.size());
    for (const auto& buffer : buffers_)
      storages.push_back(buffer->copied ? copy_of(buffer->storage) : alias_of(buffer));
    std::vector<at::Tensor> taken;
    taken.reserve(outputs_.size());
    for (size_t index = 0; index < outputs_.size(); ++index) {
      const at::Tensor& output = outputs_[index];
      c10::TensorImpl& tensor =
          *taken.emplace_back(tensor_on(storages[buffer_of_[index]], output)).unsafeGetTensorImpl();
      tensor.set_sizes_and_strides(output.sizes(), output.strides(), output.storage_offset());
    }
    return taken;
  }

  // Those whose memory a tensor, another stream or a graph may still read. A replay is safe only if there are none.
  std::vector<int64_t> in_use() const {
    std::vector<int64_t> indices;
    for (int64_t index = 0; index < std::ssize(outputs_); ++index) {
      if (is_in_use(buffers_[buffer_of_[index]])) indices.push_back(index);
    }
    return indices;
  }

 private:
  std::vector<at::Tensor> outputs_;
  std::vector<c10::intrusive_ptr<Buffer>> buffers_;
  std::vector<size_t> buffer_of_;
};

}  // namespace

void record_output_stream(const c10::DataPtr& data, c10::Stream stream) {
  auto* buffer = data.cast_context<Buffer>(release);
  if (buffer == nullptr || stream == buffer->stream) return;
  buffer->used_on_another_stream = true;
}

TORCH_LIBRARY_FRAGMENT(torch_vk, m) {
  m.class_<GraphOutputs>("GraphOutputs")
      .def(torch::init<std::vector<at::Tensor>, std::vector<int64_t>>())
      .def("take", &GraphOutputs::take)
      .def("in_use", &GraphOutputs::in_use);
}

}  // namespace torch_vk
