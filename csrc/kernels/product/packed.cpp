#include "kernels/product/packed.h"

#include <ATen/OpMathType.h>

#include "backend/tensor.h"
#include "kernels/launch/layout.h"
#include "kernels/product/matmul.h"
#include "kernels/tuning/guard.h"

namespace torch_vk::kernels {
namespace {

// Appends the parameters of format.glsl and its structure `PackedWeight`.
void bind(const PackedWeight& weight, Launch& launch, Variant& variant, ArgumentPack& arguments) {
  static constexpr std::array kScaleNames{"Scale0", "Scale1", "Scale2", "Scale3", "Scale4"};
  const Matrices codes(weight.codes);
  const int64_t alignment = weight.format->alignment;
  variant.defines.append({{"CODE_ALIGNMENT", has_aligned_rows(codes, alignment) ? alignment : 1},
                          {"RAGGED_ROWS", weight.columns() % weight.format->width != 0},
                          {"SCALES", weight.scales.size()}});
  arguments.add(launch.read(weight.codes));
  for (size_t i = 0; i < weight.scales.size(); ++i) {
    variant.defines.emplace_back(kScaleNames.at(i), weight.scales[i].scalar_type());
    arguments.add(launch.read(weight.scales[i]));
  }
  const int64_t scale_step = !weight.scales.empty() && weight.scales[0].numel() > 1 ? weight.scales[0].stride(0) : 0;
  for (const int64_t size : {weight.rows(), weight.columns(), codes.row_stride, codes.columns, scale_step}) {
    arguments.add(to_uint(size));
  }
  arguments.add(Divisor(weight.block_size > 0 ? weight.block_size : weight.columns()));
}

// The decoders go through denormal float16 numbers, whatever the dtype, if the device passes for keeping those.
void check_conversions(c10::Device device) {
  tuning::guarded(device, tuning::Check::conversion, c10::kHalf, [] {});
}

const Kernel& unpacking_kernel(const WeightFormat& format) {
  static std::mutex mutex;
  static std::map<const WeightFormat*, Kernel> kernels;
  const std::scoped_lock lock(mutex);
  const std::string decoder = std::string("#include \"") + format.shader.library + "\"\n";
  return kernels.try_emplace(&format, "unpack_weight", "product/unpack.glsl", decoder).first->second;
}

}  // namespace

void packed_matmul(const Matrices& out, const Matrices& a, const PackedWeight& weight, bool transposed,
                   const Epilogue& epilogue) {
  // Past a weight's edge the decoder is given its first row or column, so there must be one.
  if (a.columns == 0) return matmul(out, a, Matrices(empty({0, out.columns}, a.tensor->options())), epilogue);

  check_conversions(weight.codes.device());
  Product product = describe_product(out, a);
  product.b = {.along_k = !transposed, .access = VectorAccess::whole};
  product.packed_width = weight.format->width;
  product.table_bytes = weight.format->table_bytes;
  const auto describe = [&](Launch& launch, Variant& variant, ArgumentPack& arguments) {
    variant.defines.emplace_back("OUT_CONJUGATE", false);
    arguments.add(MatrixArguments(launch.write(*out.tensor), out));
    arguments.add(MatrixArguments(launch.read(*a.tensor), a));
    bind(weight, launch, variant, arguments);
  };
  launch_product(weight.format->shader, out.tensor->device(), product, epilogue, describe);
}

at::Tensor unpack_weight(const PackedWeight& weight, c10::ScalarType dtype) {
  at::Tensor result = empty({weight.rows(), weight.columns()}, weight.codes.options().dtype(dtype));
  if (result.numel() == 0) return result;
  const int64_t width = vector_width(dtype), runs_per_row = ceil_div(weight.columns(), width);
  const int64_t rows_per_launch = (int64_t{1} << 30) / runs_per_row;  // Threads are counted in 31 bits.
  check_conversions(result.device());
  Launch launch(result.device());
  for (int64_t first = 0; first < weight.rows(); first += rows_per_launch) {
    const int64_t rows = std::min(rows_per_launch, weight.rows() - first);
    Variant variant{.threads = launch.threads(),
                    .defines = {{"Result", dtype}, {"Sum", at::toOpMathType(dtype)}, {"PACKED_WIDTH", width}}};
    ArgumentPack arguments;
    bind(weight, launch, variant, arguments);
    arguments.add(launch.write(result));
    arguments.add(std::array{to_uint(first), to_uint(rows)});
    arguments.add(Divisor(runs_per_row));
    launch(unpacking_kernel(*weight.format), variant, {ceil_div(rows * runs_per_row, variant.threads)}, arguments);
  }
  return result;
}

}  // namespace torch_vk::kernels
