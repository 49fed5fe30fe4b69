// The engine for half types and int8 on matrix units: a subgroup sums PART_M x PART_N outputs in cooperative matrices.
// Vectors go to shared memory as they are, and the matrix loads transpose where they must.
// A small tile keeps more threads busy with SLICES subgroups for each part, which divide a step along k.
//
// Float32 comes here IN_PARTS: a stage holds a tile of its high parts in bfloat16, and then one of its low parts.
#if RESCALED
#define MatrixType FLOAT16
#elif IN_PARTS
#define MatrixType BFLOAT16
#endif
#include "lib/cooperative.glsl"

// One vector, or one part of it, in shared memory.
#if IN_PARTS
#define Staged uvec2
#else
#define Staged uvec4
#endif
const uint PARTS = 1 + IN_PARTS, STAGED_WORDS = 4 / PARTS;

// In vectors. Sixteen bytes of padding a line keep the lines of a matrix in different banks.
const uint A_PITCH = (A_ALONG_K != 0 ? TILE_K : TILE_M) / VECTOR_WIDTH + PARTS;
const uint B_PITCH = (B_ALONG_K != 0 ? TILE_K : TILE_N) / VECTOR_WIDTH + PARTS;
const uint A_SIZE = (A_ALONG_K != 0 ? TILE_M : TILE_K) * A_PITCH;
const uint B_SIZE = (B_ALONG_K != 0 ? TILE_N : TILE_K) * B_PITCH;
const uint LOW = A_SIZE + B_SIZE;  // From a high part to its low one.

// At the end, each subgroup passes its sums through the same memory, one row of matrices at a time.
const uint SUMS_PITCH = (PART_N + 4) / STAGED_WORDS;
const uint SUMS_SIZE = MATRIX_M * SUMS_PITCH;

shared Staged tiles[max(STAGES * PARTS * LOW, THREADS / SUBGROUP_SIZE * SUMS_SIZE)];

uint a_index(uint stage, uvec2 position) {
  const uvec2 at = A_ALONG_K != 0 ? position : position.yx;
  return stage * PARTS * LOW + at.x * A_PITCH + at.y / VECTOR_WIDTH;
}

uint b_index(uint stage, uvec2 position) {
  const uvec2 at = B_ALONG_K != 0 ? position : position.yx;
  return stage * PARTS * LOW + A_SIZE + at.x * B_PITCH + at.y / VECTOR_WIDTH;
}

#if IN_PARTS
uvec2 upper_halves(uvec4 words) { return words.xz >> 16 | words.yw & 0xffff0000u; }

// An infinity must not meet the other operand's low part, which may be zero or of the other sign. So it becomes a low
// part itself, which only meets high ones, and leaves its sign as the high part. So does a NaN.
void stage_vector(uint index, uvec4 bits) {
  const vec4 x = uintBitsToFloat(bits);
  const bvec4 in_range = lessThanEqual(abs(x), vec4(uintBitsToFloat(0x7f7f0000u)));
  const uvec4 high = mix(bits & 0x80000000u | floatBitsToUint(1.0), bits + 0x8000u & 0xffff0000u, in_range);
  tiles[index] = upper_halves(high);
  tiles[index + LOW] = upper_halves(floatBitsToUint(x - uintBitsToFloat(high)));
}
#else
void stage_vector(uint index, uvec4 bits) { tiles[index] = bits; }
#endif

void stage_a(uint stage, uint i, uvec2 position, uvec4 bits) { stage_vector(a_index(stage, position), bits); }
void stage_b(uint stage, uint i, uvec2 position, uvec4 bits) { stage_vector(b_index(stage, position), bits); }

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

// Multiplies one matrix's length along k: of `a`, by the first `parts` parts of `b`.
void multiply_matrices(uint first_a, uint first_b, const uint parts) {
  MatrixA a[ROWS];
  UNROLL for (uint i = 0; i < ROWS; ++i) {
    coopMatLoad(a[i], tiles, first_a + a_index(0, uvec2(i * MATRIX_M, 0)), A_PITCH,
                A_ALONG_K != 0 ? ROW_MAJOR : COLUMN_MAJOR);
  }
  UNROLL for (uint column = 0; column < PARTS * COLUMNS; ++column) {
    const uint j = column % COLUMNS, part = column / COLUMNS;
    if (part < parts) {
      MatrixB b;
      coopMatLoad(b, tiles, first_b + part * LOW + b_index(0, uvec2(j * MATRIX_N, 0)), B_PITCH,
                  B_ALONG_K != 0 ? COLUMN_MAJOR : ROW_MAJOR);
      UNROLL for (uint i = 0; i < ROWS; ++i)
        sums[i][j] = coopMatMulAdd(a[i], b, sums[i][j]);
    }
  }
}

void multiply(uint stage) {
  const uint first_a = a_index(stage, uvec2(part_corner().x, slice() * SLICE_K));
  const uint first_b = b_index(stage, uvec2(part_corner().y, slice() * SLICE_K)) - 2 * A_SIZE;
  UNROLL_STEP for (uint k = 0; k < SLICE_K; k += MATRIX_K) {
    const uvec2 first = uvec2(first_a + a_index(0, uvec2(0, k)), first_b + b_index(0, uvec2(0, k)));
    if (IN_PARTS != 0) multiply_matrices(first.x + LOW, first.y, 1);
    multiply_matrices(first.x, first.y, PARTS);
  }
}

void wait_for_slices() {
  if (SLICES == 1) subgroupBarrier();
  if (SLICES > 1) barrier();
}

// The sums from `at` on, added over the slices in order.
uvec4 finished_sums(uint at) {
  Staged bits = tiles[at];
  UNROLL for (uint i = 1; i < SLICES; ++i) {
    const Staged terms = tiles[at + i * SUMS_SIZE];
    bits = SumKind == KIND_FLOAT ? floatBitsToUint(uintBitsToFloat(bits) + uintBitsToFloat(terms)) : bits + terms;
  }
#if IN_PARTS
  return bits.xyxy;
#else
  return bits;
#endif
}

// The threads of all slices write a row of matrices together, each one vector in a turn.
const uint ROW_VECTORS = MATRIX_M * PART_N / OUTPUT_WIDTH, WRITERS = SLICES * SUBGROUP_SIZE;
const uint TURNS = (ROW_VECTORS + WRITERS - 1) / WRITERS;

uvec2 vector_position(uint turn) {
  const uint element = (turn * WRITERS + slice() * SUBGROUP_SIZE + gl_SubgroupInvocationID) * OUTPUT_WIDTH;
  return uvec2(element / PART_N, element % PART_N);
}

SumValue[OUTPUT_WIDTH] sums_at(uvec2 position) {
  const uint at = (gl_SubgroupID - slice()) * SUMS_SIZE + position.x * SUMS_PITCH + position.y / STAGED_WORDS;
#if OUTPUT_WIDTH == 1
  return SumValue[1](unpack(Sum(0ul), uvec4(finished_sums(at)[position.y % STAGED_WORDS]), 0));
#else
  const uvec4 halves[2] = {finished_sums(at), finished_sums(at + 1)};
  SumValue vector[OUTPUT_WIDTH];
  UNROLL for (uint j = 0; j < OUTPUT_WIDTH; ++j)
    vector[j] = unpack(Sum(0ul), halves[j / STAGED_WORDS], j % STAGED_WORDS);
  return vector;
#endif
}

// Moves the first row of matrices to shared memory, and the others up. Which thread holds which element of a matrix is
// the driver's secret, hence that way.
void share_next_row() {
  wait_for_slices();
  UNROLL for (uint j = 0; j < COLUMNS; ++j) {
    coopMatStore(sums[0][j], tiles, gl_SubgroupID * SUMS_SIZE + j * MATRIX_N / STAGED_WORDS, SUMS_PITCH, ROW_MAJOR);
  }
  // A compiler may leave the loop over rows rolled, as NVIDIA's does beside a deeply nested decoder. Indexing by the
  // row would then keep the sums in memory throughout the product, at an eighth of the speed.
  UNROLL for (uint j = COLUMNS; j < ROWS * COLUMNS; ++j)
    sums[j / COLUMNS - 1][j % COLUMNS] = sums[j / COLUMNS][j % COLUMNS];
  wait_for_slices();
}

void emit_whole_row(uvec2 corner) {
  Finished vectors[TURNS];
  UNROLL for (uint turn = 0; turn < TURNS; ++turn) {
    const uvec2 at = vector_position(turn);
    vectors[turn] = finish(corner.x + at.x, corner.y + at.y, sums_at(at));
  }
  UNROLL for (uint turn = 0; turn < TURNS; ++turn)
    put(corner.x + vector_position(turn).x, corner.y + vector_position(turn).y, vectors[turn]);
}

void emit_row(uvec2 corner) {
  for (uint turn = 0; turn < TURNS; ++turn) {
    const uvec2 at = vector_position(turn);
    if (ROW_VECTORS % WRITERS == 0 || at.x < MATRIX_M) emit(corner.x + at.x, corner.y + at.y, sums_at(at));
  }
}

void emit_sums(uvec2 corner) {
  barrier();
  // A check of each vector has them wait for one another, which is a fifth of a product with few steps.
#if OUTPUT_WIDTH > 1 && !ROLLED
  if (ROW_VECTORS % WRITERS == 0 && corner.x + TILE_M <= args.product.m && corner.y + TILE_N <= args.product.n) {
    UNROLL_EPILOGUE for (uint i = 0; i < ROWS; ++i) {
      share_next_row();
      emit_whole_row(corner + part_corner() + uvec2(i * MATRIX_M, 0));
    }
    return;
  }
#define UNROLL_EDGE [[dont_unroll]]
#else
#define UNROLL_EDGE UNROLL_EPILOGUE
#endif
  UNROLL_EDGE for (uint i = 0; i < ROWS; ++i) {
    share_next_row();
    emit_row(corner + part_corner() + uvec2(i * MATRIX_M, 0));
  }
}
