#include "kernels/launch/launch.h"

#include "backend/allocator.h"
#include "backend/stream.h"
#include "kernels/launch/step_guard.h"
#include "kernels/tuning/guard.h"
#include "runtime/late_errors/kernel_errors.h"

namespace torch_vk::kernels {
namespace {

c10::DeviceIndex checked_index(c10::Device device) {
  TORCH_CHECK(device.type() == kVk, "Expected all tensors to be on the same device, but found vk and ", device);
  return device.index();
}

}  // namespace

int64_t element_span(const at::TensorBase& tensor) {
  if (tensor.is_non_overlapping_and_dense() || tensor.numel() == 0) return tensor.numel();
  int64_t last = 0;
  for (int64_t dim = 0; dim < tensor.dim(); ++dim) last += (tensor.size(dim) - 1) * tensor.stride(dim);
  return last + 1;
}

Launch::Launch(c10::Device device) : device_(device), stream_(current_runtime_stream(checked_index(device))) {}

void Launch::check_device(const at::TensorBase& tensor) const {
  TORCH_CHECK(tensor.device() == device_, "Expected all tensors to be on the same device, but found ", device_, " and ",
              tensor.device());
}

Address Launch::read(const at::TensorBase& tensor) {
  if (!tensor.defined()) return 0;
  check_device(tensor);
  return read(tensor.const_data_ptr(), element_span(tensor) * tensor.itemsize());
}

Address Launch::write(const at::TensorBase& tensor) {
  if (!tensor.defined()) return 0;
  check_device(tensor);
  return write(tensor.mutable_data_ptr(), element_span(tensor) * tensor.itemsize());
}

Address Launch::declare(const void* pointer, size_t bytes, bool writes) {
  const Address address = address_of(pointer);
  if (bytes == 0) return address;
  // A storage that was resized to nothing, as FSDP does, would otherwise fault the device.
  TORCH_CHECK(device_index_of(pointer) == device_.index(), "A tensor's data is not allocated on ", device_);
  accesses_.push_back({.begin = address, .end = address + bytes, .writes = writes});
  return address;
}

runtime::Allocation Launch::send(std::span<const std::byte> bytes) const {
  runtime::Allocator& memory = stream_.device().argument_memory();
  runtime::Allocation block = raising_out_of_memory("memory", [&] { return memory.allocate(bytes.size(), nullptr); });
  std::ranges::copy(bytes, block->mapped());
  return block;
}

Address Launch::table(std::span<const std::byte> bytes) { return tables_.emplace_back(send(bytes))->address(); }

Address Launch::table(const LastingTable& lasting) {
  runtime::Allocator& memory = stream_.device().argument_memory();
  if (!lasting.sent_ || &lasting.sent_->allocator() != &memory) lasting.sent_ = send(lasting.bytes_);
  return tables_.emplace_back(memory.share(lasting.sent_->address()))->address();
}

Bounds Launch::bounds(const char* operator_name) {
  checks_ = true;
  return {raising_out_of_memory("memory", [&] { return stream_.error_slot(); }), operator_name};
}

void Launch::multiplies(double count, c10::ScalarType dtype) {
  const c10::ScalarType real = c10::toRealValueType(dtype);
  multiplications_ = c10::isComplexType(dtype) ? 4 * count : count;
  if (real == c10::kHalf || real == c10::kBFloat16) multiplications_ *= capabilities().float16_cost;
  if (real == c10::kDouble) multiplications_ *= capabilities().float64_cost;
  if (real == c10::kLong) multiplications_ *= capabilities().int64_cost;
  // A product of 64 bits is about four of 32, and many GPUs take longer over those than over floats.
  if (real == c10::kInt || real == c10::kShort) multiplications_ *= std::max(capabilities().int64_cost / 4, 1.0F);
}

void Launch::dispatch(const Kernel& kernel, const Variant& variant, Grid grid, std::span<const std::byte> arguments) {
  const auto record = [&] {
    const bool rehearsing = tuning::is_rehearsing();
    const void* verdict = rehearsing ? nullptr : step_verdict(device_, stream_);
    const bool skippable = verdict != nullptr;
    const runtime::Pipeline& pipeline = kernel.pipeline(stream_.device(), variant, arguments.size(), skippable,
                                                        runtime::Build::in_background, stand_in_);
    if (rehearsing) return;
    Address in_memory = 0;
    if (!fits_push_constants(capabilities(), with_verdict(arguments.size(), skippable))) {
      in_memory = table(arguments);
      arguments = std::as_bytes(std::span(&in_memory, 1));
    }
    ArgumentPack extended;
    if (skippable) {
      extended.add_bytes(arguments);
      extended.add(read(verdict, sizeof(uint32_t)));
      arguments = extended.bytes();
    }
    if (checks_) accesses_.push_back(stream_.device().errors().alarm(/*writes=*/false));
    stream_.dispatch({.pipeline = pipeline,
                      .groups = {to_uint(grid.x), to_uint(grid.y), to_uint(grid.z)},
                      .arguments = arguments,
                      .accesses = {accesses_.data(), accesses_.size()},
                      .tables = {tables_.data(), tables_.size()},
                      .multiplications = multiplications_,
                      .owner = owner_});
  };
  if (grid.x > 0 && grid.y > 0 && grid.z > 0) raising_out_of_memory("memory", record);
  accesses_.clear();
  tables_.clear();
  multiplications_ = 0;
  stand_in_ = {};
}

}  // namespace torch_vk::kernels
