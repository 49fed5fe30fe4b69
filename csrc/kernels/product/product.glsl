// out(m, n) = the sum over k of a(m, k) * b(n, k), for the operands that the including kernel describes; see
// interface.glsl. The grid is (tiles, splits, batches). With SPLIT, each group sums k_per_split of the inner dimension
// into `partial_sums`, and a second pass, the engine SUM_SPLITS, adds those in a fixed order.

#define WHOLE 0
#define RAGGED 1
#define SCATTERED 2

Sum partial_sum(uint split, uint m, uint n) {
  const uint64_t row = (uint64_t(split) * args.product.batches + group_id().z) * args.product.m + m;
  return advance(args.product.partial_sums, row * (ceil_div(args.product.n, 8) * 8) + n);
}

#if ENGINE == SUM_SPLITS

// A thread owns one output.
void main() {
  const uint index = group_id().x * THREADS + thread_id();
  const uint m = index / args.product.n, n = index % args.product.n;
  if (m >= args.product.m) return;
  const uint IN_FLIGHT = 8;
  SumValue total = convert(Sum, 0);
  for (uint first = 0; first < args.product.splits; first += IN_FLIGHT) {
    SumValue terms[IN_FLIGHT];
    UNROLL for (uint i = 0; i < IN_FLIGHT; ++i) {
      terms[i] = first + i < args.product.splits ? load(partial_sum(first + i, m, n), 0) : convert(Sum, 0);
    }
    UNROLL for (uint i = 0; i < IN_FLIGHT; ++i)
      total = add(total, terms[i]);
  }
  store_output(group_id().z, m, n, finish_output(group_id().z, m, n, SumValue[1](total)));
}

#else

// The vector's bits as they lie in memory, so that nothing waits for the load until they are used.
// A short ragged vector is read whole, which cannot leave its aligned 16 bytes; `trim` then drops the surplus.
uvec4 load_vector(Vector vector, const int access) {
  uvec4 bits = uvec4(0);
  if (access != SCATTERED) {
    if (vector.count > 0) bits = load_bits(vector.first.address, VECTOR_WIDTH * DataSize);
    return bits;
  }
  UNROLL for (int j = 0; j < VECTOR_WIDTH; ++j) {
    uvec4 element = uvec4(0);
    if (j < vector.count) element = load_bits(advance(vector.first, Offset(j) * vector.step).address, DataSize);
    UNROLL for (int word = 0; word < max(DataSize / 4, 1); ++word) {
      bits[j * DataSize / 4 + word] |= element[word] << j * DataSize % 4 * 8;
    }
  }
  return bits;
}

uvec4 trim(uvec4 bits, Vector vector, const int access) {
  if (access != RAGGED) return bits;
  UNROLL for (int word = 0; word < 4; ++word) {
    bits[word] =
        bitfieldExtract(bits[word], 0, clamp((clamp(vector.count, 0, VECTOR_WIDTH) * DataSize - 4 * word) * 8, 0, 32));
  }
  return bits;
}

uvec4 load_a(uint m, uint k) { return load_vector(vector_of_a(group_id().z, m, k), A_ACCESS); }
uvec4 trim_a(uvec4 bits, uint m, uint k) { return trim(bits, vector_of_a(group_id().z, m, k), A_ACCESS); }

SumValue element_of(uvec4 bits, uint j, const int conjugate) {
  const SumValue x = unpack(Data(0ul), bits, j);
  return conjugate != 0 ? conj(x) : x;
}

// `b` is loaded as BitsOfB, which hold B_WIDTH elements, and then trimmed to ValuesOfB. The matrix-vector engine takes
// those one by one, and the tiled engines as vectors of Data.
#ifdef PACKED_WIDTH
#include "product/packed.glsl"
#else
#define BitsOfB uvec4
#define ValuesOfB uvec4
#define B_WIDTH VECTOR_WIDTH
void prepare_b() {}
uvec4 load_b(uint n, uint k) { return load_vector(vector_of_b(group_id().z, n, k), B_ACCESS); }
uvec4 trim_b(uvec4 bits, uint n, uint k) { return trim(bits, vector_of_b(group_id().z, n, k), B_ACCESS); }
SumValue element_of_b(uvec4 bits, uint j) { return element_of(bits, j, B_CONJUGATE); }
uvec4 vector_from_b(uvec4 bits, uint first) { return bits; }
#endif

SumValue multiply_add(SumValue a, SumValue b, SumValue sum) {
#if SumKind == KIND_FLOAT
  return fma(a, b, sum);
#else
  return add(mul(a, b), sum);
#endif
}

// An engine hands its sums to `emit`. Where they are sure to be within bounds, it may `finish` several vectors before
// it `put`s any, so that their loads need not wait for each other's stores.
#if SPLIT
#define Finished SumValue[OUTPUT_WIDTH]
Finished finish(uint m, uint n, SumValue sums[OUTPUT_WIDTH]) { return sums; }
void put(uint m, uint n, Finished sums) { store(partial_sum(group_id().y, m, n), 0, sums); }
#else
#define Finished Results
Finished finish(uint m, uint n, SumValue sums[OUTPUT_WIDTH]) { return finish_output(group_id().z, m, n, sums); }
void put(uint m, uint n, Finished results) { store_output(group_id().z, m, n, results); }
#endif

void emit(uint m, uint n, SumValue sums[OUTPUT_WIDTH]) {
  if (m < args.product.m && n < args.product.n) put(m, n, finish(m, n, sums));
}

#ifndef PLACES_TILES
bool place_tile(inout uvec2 corner) { return true; }
uint first_k() { return SPLIT != 0 ? group_id().y * args.product.k_per_split : 0; }
uint end_k() { return SPLIT != 0 ? min(first_k() + args.product.k_per_split, args.product.k) : args.product.k; }
#endif

#if ENGINE == MATVEC
#include "product/matvec.glsl"
#else
#include "product/tiled.glsl"
#endif

#endif
