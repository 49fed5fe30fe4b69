#include "kernels/product/product.h"

#include <ATen/OpMathType.h>

#include <numeric>

#include "backend/tensor.h"
#include "kernels/product/choice.h"
#include "kernels/product/fit.h"
#include "kernels/tuning/guard.h"

namespace torch_vk::kernels {
namespace {

// Rows of partial sums are padded to this, so that they can always be written in vectors.
constexpr int64_t kPartialSumPadding = 8;

// Operands whose exponents spread over their whole range take 82 passes of rescaled.glsl instead of one. Counting the
// work this many times keeps even such a submission within a driver's patience.
constexpr double kRescaledWork = 8;

// Mirrors interface.glsl.
struct ProductArguments {
  Address partial_sums;
  uint32_t batches, m, n, k;
  uint32_t splits, k_per_split;
  uint32_t threads_per_output;
};

c10::ScalarType sum_dtype(c10::ScalarType dtype) {
  return c10::isIntegralType(dtype, false) && c10::elementSize(dtype) < 4 ? c10::kInt : at::toOpMathType(dtype);
}

Variant variant_for(const Product& product, Engine engine, uint32_t threads, int64_t output_width) {
  Variant variant{.threads = threads,
                  .defines = {{"Data", product.dtype},
                              {"Sum", sum_dtype(product.dtype)},
                              {"Result", product.result},
                              {"ENGINE", engine},
                              {"VECTOR_WIDTH", vector_width(product.dtype)},
                              {"OUTPUT_WIDTH", output_width},
                              {"LARGE", product.large}}};
  return variant;
}

// How many consecutive outputs a thread stores at once.
int64_t output_width(const Product& product, const Tiling& tiling) {
  if (tiling.engine == Engine::matvec || (tiling.splits == 1 && !product.output_in_vectors)) return 1;
  const int64_t width = vector_width(product.dtype);
  if (tiling.engine == Engine::cooperative) return std::min<int64_t>(8, width);
  return std::min<int64_t>(width == 8 ? tiling.tile.part_n : 4, width);
}

// Across k, a whole vector may read past the last row. Rescaling looks at every element of a tile, so there what lies
// in that memory would change the order of sums.
VectorAccess access_of(const ProductOperand& operand, int64_t rows, const Product& product, const Tiling& tiling) {
  const bool overhangs =
      !operand.along_k && operand.access == VectorAccess::whole && rows % vector_width(product.dtype) != 0;
  return tiling.rescaled && overhangs ? VectorAccess::ragged : operand.access;
}

Variant multiplying_variant(const Product& product, const Tiling& tiling) {
  const Tile& tile = tiling.tile;
  Variant variant = variant_for(product, tiling.engine, tiling.threads, output_width(product, tiling));
  variant.subgroup_size = tiling.subgroup_size;
  variant.defines.append({{"SPLIT", tiling.splits > 1},
                          {"A_ALONG_K", product.a.along_k},
                          {"B_ALONG_K", product.b.along_k},
                          {"A_ACCESS", access_of(product.a, product.m, product, tiling)},
                          {"B_ACCESS", access_of(product.b, product.n, product, tiling)},
                          {"A_CONJUGATE", product.a.conjugate},
                          {"B_CONJUGATE", product.b.conjugate},
                          {"TILE_M", tile.m},
                          {"PART_N", tile.part_n}});
  if (product.packed_width != 0) {
    const bool whole_steps = tiling.engine == Engine::matvec || product.k % tile.k == 0;
    variant.defines.append({{"PACKED_WIDTH", run_width(tiling, product)}, {"WHOLE_STEPS", whole_steps}});
  }
  if (tiling.engine == Engine::matvec) return variant;
  variant.defines.append({{"TILE_N", tile.n},
                          {"TILE_K", tile.k},
                          {"PART_M", tile.part_m},
                          {"STAGES", tile.stages},
                          {"DEPTH", tiling.depth},
                          {"ROLLED", tiling.rolled}});
  if (const auto [m, n, k] = tiling.matrix; tiling.engine == Engine::cooperative) {
    variant.defines.append({{"MATRIX_M", m},
                            {"MATRIX_N", n},
                            {"MATRIX_K", k},
                            {"RESCALED", tiling.rescaled},
                            {"SLICES", tile.slices},
                            {"IN_PARTS", product.in_parts}});
  }
  return variant;
}

void choose_and_launch(const KernelTemplate& shader, c10::Device device, Product product, const Epilogue& epilogue,
                       DescribeOperands describe, ChooseTiling choose) {
  Launch launch(device);
  const Capabilities& capabilities = launch.capabilities();
  Tiling tiling = choose ? choose(capabilities, product) : choose_tiling(device, capabilities, shader, product);
  const Tile& tile = tiling.tile;
  const int64_t k_per_split = round_up(ceil_div(product.k, tiling.splits), tile.k);
  tiling.splits = product.k > 0 ? ceil_div(product.k, k_per_split) : 1;
  const bool split = tiling.splits > 1;
  const at::Tensor partial_sums = split ? empty_partial_sums(device, product, tiling.splits) : at::Tensor();

  // The first dispatch of a split product is the same kernel whatever the epilogue.
  static const Epilogue none;
  const Epilogue& applied = split ? none : epilogue;
  const auto bind = [&](const Tiling& form, Launch& bound, ArgumentPack& arguments) {
    Variant variant = multiplying_variant(product, form);
    applied.bind(bound, variant, arguments, product.dtype,
                 {.width = output_width(product, form), .axis = product.output_axis});
    arguments.add(ProductArguments{.partial_sums = bound.write(partial_sums),
                                   .batches = to_uint(product.batches),
                                   .m = to_uint(product.m),
                                   .n = to_uint(product.n),
                                   .k = to_uint(product.k),
                                   .splits = to_uint(tiling.splits),
                                   .k_per_split = to_uint(k_per_split),
                                   .threads_per_output = tiling.threads_per_output});
    describe(bound, variant, arguments);
    return variant;
  };
  const auto stand_in = [&] {
    Tiling plainest = plainest_tiling(capabilities, product);
    plainest.splits = tiling.splits;
    // Its last step must end where a split does.
    if (split) plainest.tile.k = std::gcd(plainest.tile.k, tile.k);
    Launch unused_launch(device);
    ArgumentPack unused_arguments;
    Variant variant = bind(plainest, unused_launch, unused_arguments);
    variant.defines.append({{"GRID_TILE_M", tile.m}, {"GRID_TILE_N", tile.n}});
    return variant;
  };
  if (!choose && product.packed_width == 0) launch.allow_stand_in(stand_in);
  ArgumentPack arguments;
  const Variant variant = bind(tiling, launch, arguments);
  const double multiplications = static_cast<double>(product.batches * product.m * product.n) * product.k;
  launch.multiplies(tiling.rescaled ? kRescaledWork * multiplications : multiplications, product.dtype);
  launch(applied.function->kernel(shader), variant,
         {ceil_div(product.m, tile.m) * ceil_div(product.n, tile.n), tiling.splits, product.batches}, arguments);
  if (split) add_partial_sums(shader, partial_sums, product, epilogue, describe);
}

}  // namespace

void launch_product(const KernelTemplate& shader, c10::Device device, const Product& product, const Epilogue& epilogue,
                    DescribeOperands describe, ChooseTiling choose) {
  if (product.batches == 0 || product.m == 0 || product.n == 0) return;
  tuning::guarded(device, tuning::Check::product, product.matrix_dtype(),
                  [&] { choose_and_launch(shader, device, product, epilogue, describe, choose); });
}

at::Tensor empty_partial_sums(c10::Device device, const Product& product, int64_t splits) {
  return empty({splits, product.batches, product.m, round_up(product.n, kPartialSumPadding)},
               at::TensorOptions(device).dtype(sum_dtype(product.dtype)));
}

void add_partial_sums(const KernelTemplate& shader, const at::Tensor& partial_sums, const Product& product,
                      const Epilogue& epilogue, DescribeOperands describe) {
  Launch launch(partial_sums.device());
  Variant variant = variant_for(product, Engine::sum_splits, launch.threads(), 1);
  if (product.packed_width != 0) variant.defines.emplace_back("PACKED_WIDTH", product.packed_width);
  ArgumentPack arguments;
  epilogue.bind(launch, variant, arguments, product.dtype, {.width = 1});
  arguments.add(ProductArguments{.partial_sums = launch.read(partial_sums),
                                 .batches = to_uint(product.batches),
                                 .m = to_uint(product.m),
                                 .n = to_uint(product.n),
                                 .splits = to_uint(partial_sums.size(0))});
  describe(launch, variant, arguments);
  launch(epilogue.function->kernel(shader), variant,
         {ceil_div(to_uint(product.m * product.n), variant.threads), 1, product.batches}, arguments);
}

}  // namespace torch_vk::kernels
