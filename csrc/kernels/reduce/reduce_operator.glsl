// What a reduction's own code stands on, in both passes. reduce.cpp puts that code after this file.
#include "lib/group.glsl"
#include "lib/math.glsl"
#include "lib/offset.glsl"

#define T CommonValue
#define R RealValue

struct State {
  STATE_MEMBERS
};

#if SUBGROUP_SIZE
#define SHUFFLE_MEMBER(name) s.name = shuffle_xor(s.name, mask);
State shuffle_xor(State s, uint mask) {
  FOR_EACH_MEMBER(SHUFFLE_MEMBER);
  return s;
}
#endif

const uint STATE_ALIGNMENT = WIDE != 0 || (CommonSize >= 8 && CommonType != COMPLEX64) ? 8 : 4;
layout(buffer_reference, std430, buffer_reference_align = STATE_ALIGNMENT) buffer Partial { State state; };
#define partial_state(slice, position) \
  Partial(args.partials + uint64_t((slice) * args.results + (position)) * STATE_BYTES).state

#if !MERGES
DEFINE_LAYOUT(Runs, RUNS_RANK, INPUTS)
DEFINE_LAYOUT(Kept, KEPT_RANK, INPUTS + 1)
#endif

#define DECLARE_INPUT(i) Input##i input##i;
struct Arguments {
  OPERATOR_ARGUMENTS
  uint64_t partials;
  Offset results;
  uint slices;
  uint lanes;
#if !MERGES
  FOR_EACH_INPUT(DECLARE_INPUT)
  Offset items;
  // A run is the innermost reduced dimension, and `runs` are the others.
  Offset run_length;
  Divisor run_vectors;
  Offset run_strides[INPUTS];
  Runs runs;
  Kept kept;
#endif
};
KERNEL_ARGUMENTS(Arguments);

#define get_at(name, index, fallback) \
  (args.name.address != 0 ? convert(Common, load(args.name, index)) : convert(Common, fallback))
#define get(name, fallback) get_at(name, position, fallback)
#define put(name, value) \
  if (args.name.address != 0) store(args.name, position, convert_value(args.name, value))
