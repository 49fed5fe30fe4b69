// The one way to run a kernel. Naming each tensor as read or written is what yields the barriers.
#pragma once

#include <ATen/core/TensorBase.h>

#include <cstring>
#include <span>
#include <vector>

#include "backend/device.h"
#include "backend/pointer.h"
#include "kernels/launch/dtypes.h"
#include "kernels/launch/kernel.h"
#include "runtime/stream.h"

namespace torch_vk::kernels {

constexpr int64_t ceil_div(int64_t a, int64_t b) { return (a + b - 1) / b; }
constexpr int64_t round_up(int64_t a, int64_t step) { return ceil_div(a, step) * step; }

// A count of groups. It may pass the device's limits, and may be empty.
struct Grid {
  int64_t x = 1;
  int64_t y = 1;
  int64_t z = 1;
};

// Lets a kernel report an index out of range; see lib/bounds.glsl.
struct Bounds {
  Address error_slot;
  const char* operator_name;
};

// Arguments whose shape depends on the variant, laid out as a GLSL structure would be.
class ArgumentPack {
 public:
  template <class T>
  void add(const T& value) {
    static_assert(std::is_trivially_copyable_v<T>);
    add(&value, sizeof(T), alignof(T));
  }

  // A member that the shader declares with the value type of `dtype`.
  void add_value(const c10::Scalar& number, c10::ScalarType dtype) {
    const size_t size = value_size(dtype);
    add(scalar_bits(number, dtype).words.data(), size, c10::isComplexType(dtype) ? size / 2 : size);
  }

  void add_bytes(std::span<const std::byte> bytes) { add(bytes.data(), bytes.size(), 1); }

  std::span<const std::byte> bytes() const { return {bytes_.data(), bytes_.size()}; }

 private:
  void add(const void* value, size_t size, size_t alignment) {
    const size_t offset = (bytes_.size() + alignment - 1) & ~(alignment - 1);
    bytes_.resize(offset + size);
    std::memcpy(&bytes_[offset], value, size);
  }

  c10::SmallVector<std::byte, 256> bytes_;
};

// Host data that many dispatches read. It is sent once, to the device that last used it, and belongs to one thread.
class LastingTable {
 public:
  LastingTable() = default;
  explicit LastingTable(std::vector<std::byte> bytes) : bytes_(std::move(bytes)) {}

  size_t size() const { return bytes_.size(); }

 private:
  friend class Launch;

  std::vector<std::byte> bytes_;
  mutable runtime::Allocation sent_;
};

// Launches on the device's current stream:
//
//   Launch launch(x.device());
//   launch(kernel, {.threads = 256, .defines = {{"Data", x.scalar_type()}}}, {groups},
//          Arguments{.x = launch.read(x), .y = launch.write(y), .count = count});
//
// `Arguments` mirrors the shader's structure of that name. Keep to scalars, addresses, and arrays and
// structures of them, which both languages lay out alike: no vectors and no bool.
class Launch {
 public:
  explicit Launch(c10::Device device);

  const Capabilities& capabilities() const { return stream_.device().capabilities(); }
  // The group size that suits a kernel with no reason to choose.
  uint32_t threads() const { return std::min(capabilities().max_threads, 256U); }

  // The address of the first element, or zero for an undefined tensor. `write` allows reading too.
  Address read(const at::TensorBase& tensor);
  Address write(const at::TensorBase& tensor);
  Address read(const void* pointer, size_t bytes) { return declare(pointer, bytes, false); }
  Address write(void* pointer, size_t bytes) { return declare(pointer, bytes, true); }

  // Copies host data of any length to where the next dispatch can read it.
  Address table(std::span<const std::byte> bytes);
  Address table(const LastingTable& lasting);
  // For this dispatch and the later ones. `operator_name` must be a string literal, or interned.
  Bounds bounds(const char* operator_name);
  // For a kernel that may be freed: `owner` lives on until this dispatch and the later ones have run.
  void keep(std::shared_ptr<const void> owner) { owner_ = std::move(owner); }

  // For a kernel whose time goes into arithmetic: its count in the next dispatch, which is split among several
  // submissions if it would outlast the driver's patience.
  void multiplies(double count, c10::ScalarType dtype);

  // Lets the next dispatch's kernel be built in the background, even where a refusal must only cost speed.
  void allow_stand_in(StandIn stand_in) { stand_in_ = stand_in; }

  // Records the dispatch, then forgets what was declared, so that the next one can follow.
  template <class Arguments>
  void operator()(const Kernel& kernel, const Variant& variant, Grid grid, const Arguments& arguments) {
    if constexpr (std::is_same_v<Arguments, ArgumentPack>) {
      dispatch(kernel, variant, grid, arguments.bytes());
    } else {
      static_assert(std::is_trivially_copyable_v<Arguments> && alignof(Arguments) >= 4);
      dispatch(kernel, variant, grid, std::as_bytes(std::span(&arguments, 1)));
    }
  }

 private:
  void check_device(const at::TensorBase& tensor) const;
  runtime::Allocation send(std::span<const std::byte> bytes) const;
  Address declare(const void* pointer, size_t bytes, bool writes);
  void dispatch(const Kernel& kernel, const Variant& variant, Grid grid, std::span<const std::byte> arguments);

  c10::Device device_;
  runtime::Stream& stream_;
  c10::SmallVector<runtime::Access, 16> accesses_;
  c10::SmallVector<runtime::Allocation, 2> tables_;
  double multiplications_ = 0;  // In the time that as many take in float32.
  bool checks_ = false;
  StandIn stand_in_;
  std::shared_ptr<const void> owner_;
};

// A size, stride or count as a kernel's 32-bit argument. Throws rather than wraps.
inline uint32_t to_uint(int64_t value) {
  TORCH_CHECK(value >= 0 && value <= std::numeric_limits<int32_t>::max(), "A size or stride of ", value,
              " is more than this \"vk\" kernel can index. Split the tensor.");
  return static_cast<uint32_t>(value);
}

// How many elements lie from the first to the last, gaps included.
int64_t element_span(const at::TensorBase& tensor);

// Whether `bytes` can be accessed at once from `pointer`.
inline bool is_aligned(const void* pointer, size_t bytes) { return reinterpret_cast<uintptr_t>(pointer) % bytes == 0; }

}  // namespace torch_vk::kernels
