// What every attention kernel is told, and how it reads and writes one head of a tensor. Mirrors problem.h.
//   Data, Bias      the dtypes of the operands, and of the mask if HAS_BIAS
//   DEPTH           at least both head sizes; the rest counts as zeros
//   ALIGNED         whether every row of an operand is whole vectors of 16 bytes
//   CAUSAL          whether a query sees only the keys up to its own position
#include "lib/philox.glsl"

const float TO_BASE_TWO = 1.44269504;
#define UNBOUNDED uintBitsToFloat(0x7f800000u)

struct Operand {
  uint64_t address;
  uint batch_stride;
  uint head_stride;
  uint row_stride;
  uint column_stride;  // One, except in the mask.
};

struct Problem {
  Operand query;
  Operand key;
  Operand value;
  Operand bias;
  Operand result;
  Float32 logsumexp;
  Philox source;
  uint heads;
  uint heads_per_key;
  uint queries;
  uint keys;
  uint depth;
  uint value_depth;
  float scale;
  float dropout;
};

uint64_t head_offset(Operand operand, uint batch, uint head) {
  return uint64_t(batch) * operand.batch_stride + uint64_t(head) * operand.head_stride;
}

// One head of an operand.
struct Matrix {
  Data data;
  uint rows;
  uint columns;
  uint row_stride;
};

Matrix matrix_of(Operand operand, uint batch, uint head, uint rows, uint columns) {
  return Matrix(advance(Data(operand.address), head_offset(operand, batch, head)), rows, columns, operand.row_stride);
}

Data address_of(Matrix matrix, uint row, uint column) {
  return advance(matrix.data, uint64_t(row) * matrix.row_stride + column);
}

// Only the load is conditional, so that it needs no branch, and many can be in flight.
uvec4 bits_if(bool inside, Data start, const uint count) {
  return inside ? load_bits(start.address, count * DataSize) : uvec4(0);
}

// For ALIGNED rows.
uvec4 bits_at(Matrix matrix, uint row, uint column, const uint count) {
  return bits_if(row < matrix.rows && column < matrix.columns, address_of(matrix, row, column), count);
}

// Move adjacent elements of a row, from a column that is a multiple of their count. Outside the matrix are zeros.
#define RUN_ACCESS(COUNT)                                                                                          \
  void load_run(Matrix matrix, uint row, uint column, out float xs[COUNT]) {                                       \
    const Data start = address_of(matrix, row, column);                                                            \
    if (ALIGNED != 0) {                                                                                            \
      const uvec4 bits = bits_if(row < matrix.rows && column < matrix.columns, start, COUNT);                      \
      UNROLL for (uint j = 0; j < COUNT; ++j) xs[j] = unpack(start, bits, j);                                      \
    } else {                                                                                                       \
      UNROLL for (uint j = 0; j < COUNT; ++j) {                                                                    \
        xs[j] = unpack(start, bits_if(row < matrix.rows && column + j < matrix.columns, advance(start, j), 1), 0); \
      }                                                                                                            \
    }                                                                                                              \
  }                                                                                                                \
  void store_run(Matrix matrix, uint row, uint column, float xs[COUNT]) {                                          \
    if (row >= matrix.rows || column >= matrix.columns) return;                                                    \
    const Data start = address_of(matrix, row, column);                                                            \
    if (ALIGNED != 0) {                                                                                            \
      store(start, 0, xs);                                                                                         \
    } else {                                                                                                       \
      UNROLL for (uint j = 0; j < COUNT; ++j) {                                                                    \
        if (column + j < matrix.columns) store(start, j, xs[j]);                                                   \
      }                                                                                                            \
    }                                                                                                              \
  }
RUN_ACCESS(1)
RUN_ACCESS(2)
RUN_ACCESS(4)
#if DataSize == 2
RUN_ACCESS(8)
#endif

// The mask's value, for a query and a key that exist.
float bias_at(Operand bias, uint batch, uint head, uint query, uint key) {
  const uint64_t offset = uint64_t(query) * bias.row_stride + uint64_t(key) * bias.column_stride;
  return load(advance(Bias(bias.address), head_offset(bias, batch, head)), offset);
}

// What to subtract from scores before exp. A row with nothing to see so far would otherwise compute inf - inf.
float shift_for(float largest) { return largest == -UNBOUNDED ? 0 : largest; }

// A row that sees no key gives zeros, as on the CPU.
float reciprocal_or_zero(float total) { return total == 0 ? 0 : 1 / total; }
float logsumexp_of(float shift, float total) { return total == 0 ? 0 : shift + log(total); }
