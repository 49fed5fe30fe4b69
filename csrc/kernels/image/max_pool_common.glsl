// The arguments of max_pool.glsl and max_pool_backward.glsl, and which pixel and channels a thread owns.
// DIMS is 2 or 3. A thread has CHANNELS channels, which with VECTORIZED are adjacent in every tensor.
#include "lib/layout.glsl"

// Window i spans (i * step) / divisor - padding to (i * step + reach) / divisor - padding.
struct Axis {
  uint input_size;
  uint output_size;
  uint input_stride;
  uint output_stride;
  Divisor threads;
  // Forward, `step` and `divisor`. Backward, which goes from inputs to windows, the other way round.
  uint numerator;
  Divisor denominator;
  uint reach;
  uint padding;
  uint dilation;
};

struct Arguments {
  Data inputs;  // Backward, the gradients of the inputs and of the outputs.
  Data outputs;
  Index indices;  // Laid out as the outputs.
  uint64_t input_batch_stride;
  uint64_t output_batch_stride;
  uint channels;
  uint input_channel_stride;
  uint output_channel_stride;
  // Channels are either the innermost dimension of the threads or the outermost but the batch.
  Divisor inner_channel_threads;
  Divisor outer_channel_threads;
  uint count;
  ScalarBits lowest;
  Axis x;
  Axis y;
#if DIMS == 3
  Axis z;
#endif
};
KERNEL_ARGUMENTS(Arguments);

#if DIMS == 3
#define Z_AXIS args.z
#else
#define Z_AXIS Axis(1, 1, 0, 0, Divisor(1, 0, 1), 1, Divisor(1, 0, 1), 1, 0, 1)
#endif

const uint RUN = VECTORIZED != 0 ? CHANNELS : 1;
const uint RUNS = CHANNELS / RUN;

uvec3 place;
Data inputs;
Data outputs;
Index indices;
uint input_offsets[RUNS];
uint output_offsets[RUNS];
bool owned[RUNS];  // A run past the last channel repeats the first, and must not be stored.

bool find_place() {
  uint index = group_id().x * THREADS + thread_id();
  if (index >= args.count) return false;
  uint first_channel = split(index, args.inner_channel_threads);
  place.x = split(index, args.x.threads);
  place.y = split(index, args.y.threads);
  place.z = DIMS == 3 ? split(index, Z_AXIS.threads) : 0;
  first_channel += split(index, args.outer_channel_threads);
  inputs = advance(args.inputs, index * args.input_batch_stride);
  outputs = advance(args.outputs, index * args.output_batch_stride);
  indices = advance(args.indices, index * args.output_batch_stride);
  UNROLL for (uint i = 0; i < RUNS; ++i) {
    const uint channel = first_channel * RUN + i * args.inner_channel_threads.value * args.outer_channel_threads.value;
    owned[i] = channel < args.channels;
    input_offsets[i] = (owned[i] ? channel : first_channel) * args.input_channel_stride;
    output_offsets[i] = (owned[i] ? channel : first_channel) * args.output_channel_stride;
  }
  return true;
}

uint input_offset(uint x, uint y, uint z) {
  return x * args.x.input_stride + y * args.y.input_stride + z * Z_AXIS.input_stride;
}

uint output_offset(uint x, uint y, uint z) {
  return x * args.x.output_stride + y * args.y.output_stride + z * Z_AXIS.output_stride;
}

// What `indices` holds.
uint flat_index(uint x, uint y, uint z) { return (z * args.y.input_size + y) * args.x.input_size + x; }
