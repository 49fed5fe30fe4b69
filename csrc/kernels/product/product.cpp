#include "kernels/product/product.h"

#include <ATen/OpMathType.h>

#include "backend/tensor.h"
#include "kernels/product/tiles.h"

namespace torch_vk::kernels {
namespace {

// Rows of partial sums are padded to this, so that they can always be written in vectors.
constexpr int64_t kPartialSumPadding = 8;

c10::ScalarType sum_dtype(c10::ScalarType dtype) {
  return c10::isIntegralType(dtype, false) && c10::elementSize(dtype) < 4 ? c10::kInt : at::toOpMathType(dtype);
}

Variant variant_for(const Product& product, Engine engine, uint32_t threads, int64_t output_width) {
  return {.threads = threads,
          .defines = {{"Data", product.dtype},
                      {"Sum", sum_dtype(product.dtype)},
                      {"ENGINE", engine},
                      {"VECTOR_WIDTH", vector_width(product.dtype)},
                      {"OUTPUT_WIDTH", output_width},
                      {"LARGE", product.large}}};
}

Variant multiplying_variant(const Product& product, const Tiling& tiling, const Capabilities& capabilities) {
  const bool split = tiling.splits > 1;
  const Tile& tile = tiling.tile;
  const int64_t width = vector_width(product.dtype);
  // Consecutive outputs that a thread has.
  int64_t owned = tiling.engine == Engine::cooperative ? 8 : 1;
  if (tiling.engine == Engine::registers) owned = width == 8 ? tile.part_n : 4;
  const int64_t width = split || product.output_in_vectors ? std::min(owned, width) : 1;
  Variant variant = variant_for(product, tiling.engine, tiling.threads, width);
  variant.defines.append({{"SPLIT", split},
                          {"A_ALONG_K", product.a.along_k},
                          {"B_ALONG_K", product.b.along_k},
                          {"A_ACCESS", product.a.access},
                          {"B_ACCESS", product.b.access},
                          {"A_CONJUGATE", product.a.conjugate},
                          {"B_CONJUGATE", product.b.conjugate},
                          {"TILE_M", tile.m},
                          {"PART_N", tile.part_n}});
  if (tiling.engine == Engine::matvec) return variant;
  variant.defines.append({{"TILE_N", tile.n}, {"TILE_K", tile.k}, {"PART_M", tile.part_m}, {"STAGES", tile.stages}});
  if (tiling.engine == Engine::cooperative) {
    const runtime::MatrixShape shape = matrix_shape(capabilities, product.dtype);
    variant.defines.append({{"MATRIX_M", shape.m}, {"MATRIX_N", shape.n}, {"MATRIX_K", shape.k}});
  }
  return variant;
}

}  // namespace

void plan_product(Launch& launch, c10::Device device, const Product& product,
                  c10::function_ref<void(Variant&, Grid, const ProductArguments&)> dispatch) {
  if (product.batches == 0 || product.m == 0 || product.n == 0) return;
  Tiling tiling = choose_tiling(launch.capabilities(), product);
  const Tile& tile = tiling.tile;
  const int64_t k_per_split = round_up(ceil_div(product.k, tiling.splits), tile.k);
  tiling.splits = product.k > 0 ? ceil_div(product.k, k_per_split) : 1;

  at::Tensor partial_sums;
  if (tiling.splits > 1) {
    partial_sums = empty({tiling.splits, product.batches, product.m, round_up(product.n, kPartialSumPadding)},
                         at::TensorOptions(device).dtype(sum_dtype(product.dtype)));
  }
  const ProductArguments arguments{.partial_sums = launch.write(partial_sums),
                                   .batches = to_uint(product.batches),
                                   .m = to_uint(product.m),
                                   .n = to_uint(product.n),
                                   .k = to_uint(product.k),
                                   .splits = to_uint(tiling.splits),
                                   .k_per_split = to_uint(k_per_split),
                                   .threads_per_output = tiling.threads_per_output};
  Variant multiply = multiplying_variant(product, tiling, launch.capabilities());
  launch.multiplies(static_cast<double>(product.batches * product.m * product.n) * product.k);
  dispatch(multiply, {ceil_div(product.m, tile.m) * ceil_div(product.n, tile.n), tiling.splits, product.batches},
           arguments);
  if (tiling.splits == 1) return;

  launch.read(partial_sums);
  Variant sum = variant_for(product, Engine::sum_splits, launch.threads(), 1);
  dispatch(sum, {ceil_div(to_uint(product.m * product.n), sum.threads), 1, product.batches}, arguments);
}

}  // namespace torch_vk::kernels
