// Finds a group's share of the lists of tensors that tensor_table.h describes.
// A group owns one chunk of the tensors at one position, and a thread ELEMENTS of each, in vectors of WIDTH.
#ifndef TENSOR_TABLE_GLSL
#define TENSOR_TABLE_GLSL

struct TensorTable {
  uint64_t rows;
  uint count;
};

struct TensorRow {
  uint first_group;
  uint aligned;
  uint64_t elements;
  uint64_t addresses[LISTS];
};
layout(buffer_reference, std430, buffer_reference_align = 8) restrict readonly buffer TensorRows { TensorRow at[]; };

struct Chunk {
  uint position;  // In the lists.
  uint64_t addresses[LISTS];
  uint64_t first;
  uint count;
  bool vectorized;
};

Chunk find_chunk(TensorTable table, uint group) {
  TensorRows rows = TensorRows(table.rows);
  // The last row that starts at or before the group, which passes over empty tensors.
  uint position = 0;
  for (uint candidates = table.count; candidates > 1; candidates -= candidates / 2) {
    if (rows.at[position + candidates / 2].first_group <= group) position += candidates / 2;
  }
  Chunk chunk;
  chunk.position = position;
  UNROLL for (uint list = 0; list < LISTS; ++list)
    chunk.addresses[list] = rows.at[position].addresses[list];
  chunk.first = uint64_t(group - rows.at[position].first_group) * (THREADS * ELEMENTS);
  chunk.count = uint(min(rows.at[position].elements - chunk.first, uint64_t(THREADS * ELEMENTS)));
  chunk.vectorized = rows.at[position].aligned != 0 && chunk.count == THREADS * ELEMENTS;
  return chunk;
}

// Whether the thread's value j is an element of the tensor. The others repeat the chunk's last element.
bool in_chunk(Chunk chunk, uint j) { return j * THREADS + thread_id() < chunk.count; }

// Both move the thread's share of list number `list`, whose dtype parameter is `Type`, as `xs[ELEMENTS]`.
#define LOAD_CHUNK(Type, chunk, list, xs)                                     \
  {                                                                           \
    const Type start = advance(Type(chunk.addresses[list]), chunk.first);     \
    if (chunk.vectorized) {                                                   \
      UNROLL for (uint i = 0; i < ELEMENTS; i += WIDTH) {                     \
        Type##Value vector[WIDTH];                                            \
        load(start, i * THREADS + thread_id() * WIDTH, vector);               \
        UNROLL for (uint j = 0; j < WIDTH; ++j) xs[i + j] = vector[j];        \
      }                                                                       \
    } else {                                                                  \
      UNROLL for (uint j = 0; j < ELEMENTS; ++j) {                            \
        xs[j] = load(start, min(j * THREADS + thread_id(), chunk.count - 1)); \
      }                                                                       \
    }                                                                         \
  }

#define STORE_CHUNK(Type, chunk, list, xs)                                      \
  {                                                                             \
    const Type start = advance(Type(chunk.addresses[list]), chunk.first);       \
    if (chunk.vectorized) {                                                     \
      UNROLL for (uint i = 0; i < ELEMENTS; i += WIDTH) {                       \
        Type##Value vector[WIDTH];                                              \
        UNROLL for (uint j = 0; j < WIDTH; ++j) vector[j] = xs[i + j];          \
        store(start, i * THREADS + thread_id() * WIDTH, vector);                \
      }                                                                         \
    } else {                                                                    \
      UNROLL for (uint j = 0; j < ELEMENTS; ++j) {                              \
        if (in_chunk(chunk, j)) store(start, j * THREADS + thread_id(), xs[j]); \
      }                                                                         \
    }                                                                           \
  }

// Calls `update(chunk)` on the group's chunk. Inlined twice, so that the vectorized copy has no branch between
// its loads, and all are in flight at once.
#define ON_CHUNK(update, table)                  \
  Chunk chunk = find_chunk(table, group_id().x); \
  if (chunk.vectorized) {                        \
    chunk.vectorized = true;                     \
    update(chunk);                               \
  } else {                                       \
    chunk.vectorized = false;                    \
    update(chunk);                               \
  }

#endif
