#include "kernels/index/nonzero.h"

#include <numeric>

#include "backend/tensor.h"
#include "kernels/copy/copy.h"
#include "kernels/launch/launch.h"
#include "kernels/launch/offsets.h"

namespace torch_vk::kernels {
namespace {

constexpr int kWidth = 8;
constexpr uint32_t kThreads = 128;
constexpr int64_t kTile = kThreads * kWidth;
// Every group adds up the counts of those before it, which needs no further pass while they are few.
constexpr int64_t kMaxGroups = 2048;

at::Tensor flags_of(const at::Tensor& tensor) {
  if (tensor.scalar_type() == at::kBool && tensor.is_contiguous() && is_aligned(tensor.const_data_ptr(), kWidth)) {
    return tensor;
  }
  at::Tensor flags = empty(tensor.sizes(), tensor.options().dtype(at::kBool));
  copy(flags, tensor);
  return flags;
}

}  // namespace

Nonzeros::Nonzeros(const at::Tensor& tensor)
    : flags_(flags_of(tensor)),
      counts_(empty({std::min(ceil_div(tensor.numel(), kTile), kMaxGroups)}, tensor.options().dtype(at::kUInt32))) {
  launch({}, {});
}

int64_t Nonzeros::count() const {
  const at::Tensor counts = counts_.cpu();
  const auto* first = counts.const_data_ptr<uint32_t>();
  return std::accumulate(first, first + counts.numel(), int64_t{0});
}

void Nonzeros::write(const at::Tensor& coordinates, c10::IntArrayRef shape) const {
  if (coordinates.numel() > 0) launch(coordinates, shape);
}

at::Tensor Nonzeros::positions() const {
  const at::Tensor positions = empty({count()}, flags_.options().dtype(at::kLong));
  write(positions.unsqueeze(1), flags_.numel());
  return positions;
}

void Nonzeros::launch(const at::Tensor& coordinates, c10::IntArrayRef shape) const {
  static const Kernel kernel("nonzero", "index/nonzero.glsl");
  if (flags_.numel() == 0) return;
  const bool writes = coordinates.defined();
  const auto rank = static_cast<int>(shape.size());
  const int capacity = layout_capacity(rank);
  TORCH_CHECK(rank <= capacity, "nonzero: \"vk\" takes at most ", capacity, " dimensions, but got ", rank,
              ". Flatten the tensor first.");

  Launch launch(flags_.device());
  ArgumentPack arguments;
  arguments.add(std::array{launch.read(flags_), writes ? launch.read(counts_) : launch.write(counts_),
                           launch.write(coordinates)});
  arguments.add(writes ? std::array{coordinates.stride(0), coordinates.stride(1)} : std::array<int64_t, 2>{});
  const Offsets offsets(flags_.numel());
  offsets.add(arguments, {writes ? std::min(coordinates.size(0), flags_.numel()) : 0, flags_.numel()});
  arguments.add(std::array{to_uint(ceil_div(flags_.numel(), kTile * counts_.numel())), to_uint(rank)});
  for (int dim = 0; dim < capacity; ++dim) offsets.add_divisors(arguments, dim < rank ? shape[rank - 1 - dim] : 1);
  launch(kernel,
         {.threads = kThreads,
          .defines = {{"Flag", at::kBool},
                      {"Count", at::kUInt32},
                      {"Coordinate", at::kLong},
                      {"WIDTH", kWidth},
                      {"WRITES", writes},
                      {"RANK", capacity},
                      offsets.define()}},
         {counts_.numel()}, arguments);
}

}  // namespace torch_vk::kernels
