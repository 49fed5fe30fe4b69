// Finds a group's share of the lists of tensors that tensor_table.h describes.
// A group owns a few chunks of the tensors at one position, and a thread ELEMENTS of each, in vectors of WIDTH.
#ifndef TENSOR_TABLE_GLSL
#define TENSOR_TABLE_GLSL

struct TensorTable {
  uint64_t rows;
  uint count;
  uint group_elements;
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

const uint CHUNK = THREADS * ELEMENTS;

shared TensorRow own_row;
shared uint own_position;

// The table is in memory that the host writes, which devices read slowly, so one thread searches for the group.
void find_row(TensorTable table, uint group) {
  if (thread_id() == 0) {
    TensorRows rows = TensorRows(table.rows);
    // The last row that starts at or before the group, which passes over empty tensors.
    uint position = 0;
    for (uint candidates = table.count; candidates > 1; candidates -= candidates / 2) {
      if (rows.at[position + candidates / 2].first_group <= group) position += candidates / 2;
    }
    own_position = position;
    own_row = rows.at[position];
  }
  barrier();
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

// Calls `update(chunk)` on each of the group's chunks. The vectorized call is inlined apart, so that it has no
// branch between its loads, and all are in flight at once.
#define FOR_EACH_CHUNK(update, table)                                                     \
  {                                                                                       \
    find_row(table, group_id().x);                                                        \
    uint64_t first = uint64_t(group_id().x - own_row.first_group) * table.group_elements; \
    uint left = uint(min(own_row.elements - first, uint64_t(table.group_elements)));      \
    for (; left >= CHUNK && own_row.aligned != 0; left -= CHUNK, first += CHUNK) {        \
      update(Chunk(own_position, own_row.addresses, first, CHUNK, true));                 \
    }                                                                                     \
    for (; left > 0; left -= min(left, CHUNK), first += CHUNK) {                          \
      update(Chunk(own_position, own_row.addresses, first, min(left, CHUNK), false));     \
    }                                                                                     \
  }

#endif
