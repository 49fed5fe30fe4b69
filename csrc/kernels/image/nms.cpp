#include "kernels/image/nms.h"

#include <cmath>

#include "backend/tensor.h"
#include "kernels/copy/copy.h"
#include "kernels/launch/launch.h"

namespace torch_vk::kernels {
namespace {

enum class Mode : uint8_t { compare, decide };  // Mirrors nms.glsl.

// A larger chunk trades fewer dispatches against more work for the one group that decides it.
constexpr int64_t kChunk = 1024;
constexpr int64_t kWordBits = 32;

// The CPU compares with a double. The float at or below that gives the same answers.
double rounded_down(double threshold) {
  const auto rounded = static_cast<float>(threshold);
  return rounded > threshold ? std::nextafter(rounded, -HUGE_VALF) : rounded;
}

}  // namespace

at::Tensor suppress_overlaps(const at::Tensor& boxes, double threshold) {
  static const Kernel kernel("nms", "image/nms.glsl");
  const c10::ScalarType dtype = boxes.scalar_type();
  const int64_t count = boxes.size(0);
  at::Tensor kept = empty({count}, boxes.options().dtype(at::kBool));
  fill(kept, true);
  const at::Tensor rivals = empty({kChunk / kWordBits, kChunk}, boxes.options().dtype(at::kInt));

  Launch launch(boxes.device());
  for (int64_t first = 0; first < count; first += kChunk) {
    const int64_t end = std::min(first + kChunk, count);
    const auto run = [&](Mode mode, Grid grid) {
      ArgumentPack arguments;
      arguments.add(std::array{launch.read(boxes), launch.write(kept), launch.write(rivals)});
      arguments.add_value(dtype == at::kDouble ? threshold : rounded_down(threshold), dtype);
      arguments.add(std::array{to_uint(first), to_uint(end)});
      launch(
          kernel,
          {.threads = launch.threads(),
           .defines = {{"Data", dtype}, {"Flag", at::kBool}, {"Word", at::kUInt32}, {"MODE", mode}, {"CHUNK", kChunk}}},
          grid, arguments);
    };
    run(Mode::compare, {ceil_div(end - first, launch.threads()), ceil_div(end, kWordBits)});
    run(Mode::decide, {});
  }
  return kept;
}

}  // namespace torch_vk::kernels
