// out = epilogue(a @ b^T), on the tiled product. The operands have the dtype Data, and the output the dtype Result.
// With PACKED_WIDTH, `b` is a packed weight, and its format's file comes before this one.
#define OUTPUT_AXES 3
#include "product/epilogue.glsl"
#include "product/interface.glsl"
#include "product/matrix.glsl"

struct Arguments {
  Epilogue epilogue;
  ProductArguments product;
  Matrix result, a;
#ifdef PACKED_WIDTH
  PackedWeight b;
#else
  Matrix b;
#endif
};
KERNEL_ARGUMENTS(Arguments);

#if ENGINE != SUM_SPLITS
Vector vector_of_a(uint batch, uint m, uint k) {
  return vector_in(args.a, batch, uvec2(m, k), uvec2(args.product.m, args.product.k), A_ALONG_K);
}
#ifndef PACKED_WIDTH
Vector vector_of_b(uint batch, uint n, uint k) {
  return vector_in(args.b, batch, uvec2(n, k), uvec2(args.product.n, args.product.k), B_ALONG_K);
}
#endif
#endif

Results finish_output(uint batch, uint m, uint n, SumValue sums[OUTPUT_WIDTH]) {
  Coordinates places[OUTPUT_WIDTH];
  UNROLL for (uint j = 0; j < OUTPUT_WIDTH; ++j)
    places[j] = Coordinates(uint[](n + j, m, batch));
  ResultValue results[OUTPUT_WIDTH];
  apply_epilogue(args.epilogue, sums, places, results);
#if OUT_CONJUGATE
  UNROLL for (uint j = 0; j < OUTPUT_WIDTH; ++j)
    results[j] = conj(results[j]);
#endif
  return Results(results);
}

void store_output(uint batch, uint m, uint n, Results results) {
  store(advance(Result(args.result.address), batch * args.result.batch_stride), offset_in(args.result, m, n),
        results.at);
}

#include "product/product.glsl"
