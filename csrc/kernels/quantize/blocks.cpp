#include "kernels/quantize/blocks.h"

#include "kernels/launch/launch.h"
#include "kernels/launch/powers.h"

namespace torch_vk::kernels {
namespace {

// With more, the threads of a small block would read too few neighbouring bytes together.
constexpr int64_t kValuesPerThread = 8;

struct Arguments {
  Address values, codes, absmax, table;
  int64_t count;
  uint32_t block_size, lanes;
};

void run(const Kernel& kernel, const at::Tensor& values, const Blocks& blocks, bool writes_values) {
  if (values.numel() == 0) return;
  Launch launch(values.device());
  const auto declare = [&](const at::Tensor& tensor, bool written) {
    return written ? launch.write(tensor) : launch.read(tensor);
  };
  const int64_t threads = power_below(launch.threads());
  const int64_t lanes = std::min(power_below(blocks.block_size / kValuesPerThread), threads);
  const Variant variant{.threads = to_uint(threads),
                        .defines = {{"Data", values.scalar_type()},
                                    {"Byte", at::kByte},
                                    {"Table", at::kFloat},
                                    {"LEVELS", blocks.table.numel()}}};
  launch(kernel, variant, {ceil_div(to_uint(blocks.absmax.numel()), threads / lanes)},
         Arguments{.values = declare(values, writes_values),
                   .codes = declare(blocks.codes, !writes_values),
                   .absmax = declare(blocks.absmax, !writes_values),
                   .table = launch.read(blocks.table),
                   .count = values.numel(),
                   .block_size = to_uint(blocks.block_size),
                   .lanes = to_uint(lanes)});
}

}  // namespace

void quantize(const Blocks& out, const at::Tensor& values) {
  static const Kernel kernel("quantize_blocks", "quantize/quantize.glsl");
  run(kernel, values, out, /*writes_values=*/false);
}

void dequantize(const at::Tensor& out, const Blocks& blocks) {
  static const Kernel kernel("dequantize_blocks", "quantize/dequantize.glsl");
  run(kernel, out, blocks, /*writes_values=*/true);
}

}  // namespace torch_vk::kernels
