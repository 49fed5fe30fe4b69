// The engine for half types and int8 on matrix units: a subgroup sums PART_M x PART_N outputs in cooperative matrices.
// Vectors go to shared memory as they are, and the matrix loads transpose where they must.
// A small tile keeps more threads busy with SLICES subgroups for each part, which divide a step along k.
#if RESCALED
#define MatrixElement float16_t
#endif
#include "lib/cooperative.glsl"

// In vectors. One vector of padding a line keeps the lines of a matrix in different banks.
const uint A_PITCH = (A_ALONG_K != 0 ? TILE_K : TILE_M) / VECTOR_WIDTH + 1;
const uint B_PITCH = (B_ALONG_K != 0 ? TILE_K : TILE_N) / VECTOR_WIDTH + 1;
const uint A_SIZE = (A_ALONG_K != 0 ? TILE_M : TILE_K) * A_PITCH;
const uint B_SIZE = (B_ALONG_K != 0 ? TILE_N : TILE_K) * B_PITCH;

// At the end, each subgroup passes its sums through the same memory, one row of matrices at a time.
const uint SUMS_PITCH = PART_N / 4 + 1;
const uint SUMS_SIZE = MATRIX_M * SUMS_PITCH;

shared uvec4 tiles[max(STAGES * (A_SIZE + B_SIZE), THREADS / SUBGROUP_SIZE * SUMS_SIZE)];

uint a_index(uint stage, uvec2 position) {
  const uvec2 at = A_ALONG_K != 0 ? position : position.yx;
  return stage * (A_SIZE + B_SIZE) + at.x * A_PITCH + at.y / VECTOR_WIDTH;
}

uint b_index(uint stage, uvec2 position) {
  const uvec2 at = B_ALONG_K != 0 ? position : position.yx;
  return stage * (A_SIZE + B_SIZE) + A_SIZE + at.x * B_PITCH + at.y / VECTOR_WIDTH;
}

void stage_a(uint stage, uint i, uvec2 position, uvec4 bits) { tiles[a_index(stage, position)] = bits; }
void stage_b(uint stage, uint i, uvec2 position, uvec4 bits) { tiles[b_index(stage, position)] = bits; }

const uint ROWS = PART_M / MATRIX_M;
const uint COLUMNS = PART_N / MATRIX_N;
MatrixSum sums[ROWS][COLUMNS];

const uint SLICE_K = TILE_K / SLICES;

uint slice() { return gl_SubgroupID % SLICES; }

uvec2 part_corner() {
  const uint part = gl_SubgroupID / SLICES;
  return uvec2(part / (TILE_N / PART_N) * PART_M, part % (TILE_N / PART_N) * PART_N);
}

void clear_sums() {
  UNROLL for (uint i = 0; i < ROWS * COLUMNS; ++i)
    sums[i / COLUMNS][i % COLUMNS] = MatrixSum(0);
}

void multiply(uint stage) {
  const uint first_a = a_index(stage, uvec2(part_corner().x, slice() * SLICE_K));
  const uint first_b = b_index(stage, uvec2(part_corner().y, slice() * SLICE_K)) - A_SIZE;
  UNROLL_STEP for (uint k = 0; k < SLICE_K; k += MATRIX_K) {
    MatrixA a[ROWS];
    UNROLL for (uint i = 0; i < ROWS; ++i) {
      coopMatLoad(a[i], tiles, first_a + a_index(0, uvec2(i * MATRIX_M, k)), A_PITCH,
                  A_ALONG_K != 0 ? ROW_MAJOR : COLUMN_MAJOR);
    }
    UNROLL for (uint j = 0; j < COLUMNS; ++j) {
      MatrixB b;
      coopMatLoad(b, tiles, first_b + b_index(0, uvec2(j * MATRIX_N, k)), B_PITCH,
                  B_ALONG_K != 0 ? COLUMN_MAJOR : ROW_MAJOR);
      UNROLL for (uint i = 0; i < ROWS; ++i)
        sums[i][j] = coopMatMulAdd(a[i], b, sums[i][j]);
    }
  }
}

void wait_for_slices() {
  if (SLICES == 1) subgroupBarrier();
  if (SLICES > 1) barrier();
}

// Four sums, added over the slices in order.
uvec4 finished_sums(uint at) {
  uvec4 bits = tiles[at];
  UNROLL for (uint i = 1; i < SLICES; ++i) {
    const uvec4 terms = tiles[at + i * SUMS_SIZE];
    bits = SumKind == KIND_FLOAT ? floatBitsToUint(uintBitsToFloat(bits) + uintBitsToFloat(terms)) : bits + terms;
  }
  return bits;
}

// Which thread holds which element of a matrix is the driver's secret, hence the way through shared memory.
void emit_sums(uvec2 corner) {
  const uint first = (gl_SubgroupID - slice()) * SUMS_SIZE;
  const uint VECTORS = MATRIX_M * PART_N / OUTPUT_WIDTH, WRITERS = SLICES * SUBGROUP_SIZE;
  corner += part_corner();
  barrier();
  UNROLL_EPILOGUE for (uint i = 0; i < ROWS; ++i) {
    wait_for_slices();
    UNROLL for (uint j = 0; j < COLUMNS; ++j) {
      coopMatStore(sums[0][j], tiles, gl_SubgroupID * SUMS_SIZE + j * MATRIX_N / 4, SUMS_PITCH, ROW_MAJOR);
    }
    // A compiler may leave the outer loop rolled, as NVIDIA's does beside a deeply nested decoder. Indexing by `i`
    // would then keep the sums in memory throughout the product, at an eighth of the speed.
    UNROLL for (uint j = COLUMNS; j < ROWS * COLUMNS; ++j)
      sums[j / COLUMNS - 1][j % COLUMNS] = sums[j / COLUMNS][j % COLUMNS];
    wait_for_slices();
    for (uint index = 0; index < VECTORS; index += WRITERS) {
      const uint element = (index + slice() * SUBGROUP_SIZE + gl_SubgroupInvocationID) * OUTPUT_WIDTH;
      const uint row = element / PART_N, column = element % PART_N;
      if (VECTORS % WRITERS != 0 && row >= MATRIX_M) break;
      const uint at = first + row * SUMS_PITCH + column / 4;
#if OUTPUT_WIDTH == 1
      const SumValue vector[1] = {unpack(Sum(0ul), uvec4(finished_sums(at)[column % 4]), 0)};
#else
      const uvec4 fours[2] = {finished_sums(at), finished_sums(at + 1)};
      SumValue vector[8];
      UNROLL for (uint j = 0; j < 8; ++j)
        vector[j] = unpack(Sum(0ul), fours[j / 4], j % 4);
#endif
      emit(corner.x + i * MATRIX_M + row, corner.y + column, vector);
    }
  }
}
