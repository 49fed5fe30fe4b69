// The engine for at most TILE_M rows, whose time goes into reading b once. `threads_per_output` consecutive threads own
// PART_N columns of the output, and stride along the inner dimension, along which both operands' vectors lie.
#include "lib/group.glsl"

DEFINE_GROUP_REDUCE(sum_threads, SumValue, add)

// The vector that lies `first` elements into a longer run.
uvec4 load_from_run(Vector run, uint first) {
  const Offset offset = A_ACCESS == SCATTERED ? Offset(first) * run.step : Offset(first);
  const Vector vector = Vector(advance(run.first, offset), run.step, run.count - int(first));
  return trim(load_vector(vector, A_ACCESS), vector, A_ACCESS);
}

void main() {
  const uint threads = args.product.threads_per_output;
  const uint thread = thread_id() & (threads - 1);
  const uint first_n = (group_id().x * (THREADS >> findMSB(threads)) + (thread_id() >> findMSB(threads))) * PART_N;
  prepare_b();

  SumValue sums[TILE_M][PART_N];
  UNROLL for (uint i = 0; i < TILE_M * PART_N; ++i)
    sums[i / PART_N][i % PART_N] = convert(Sum, 0);
  const uint end = end_k();
  for (uint k = first_k() + thread * B_WIDTH; k < end; k += threads * B_WIDTH) {
    BitsOfB bits[PART_N];
    UNROLL for (uint n = 0; n < PART_N; ++n)
      bits[n] = load_b(first_n + n, k);
    ValuesOfB b[PART_N];
    UNROLL for (uint n = 0; n < PART_N; ++n)
      b[n] = trim_b(bits[n], first_n + n, k);
    UNROLL for (uint first = 0; first < B_WIDTH; first += VECTOR_WIDTH) {
      UNROLL for (uint m = 0; m < TILE_M; ++m) {
        const uvec4 a = load_from_run(vector_of_a(group_id().z, m, k), first);
        UNROLL for (uint j = 0; j < VECTOR_WIDTH; ++j) {
          UNROLL for (uint n = 0; n < PART_N; ++n) {
            sums[m][n] = multiply_add(element_of(a, j, A_CONJUGATE), element_of_b(b[n], first + j), sums[m][n]);
          }
        }
      }
    }
  }

  UNROLL for (uint i = 0; i < TILE_M * PART_N; ++i) {
    const SumValue total = sum_threads(sums[i / PART_N][i % PART_N], threads);
    if (thread == 0) emit(i / PART_N, first_n + i % PART_N, SumValue[1](total));
  }
}
