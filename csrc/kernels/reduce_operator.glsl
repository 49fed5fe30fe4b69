// What a reduction's own code stands on, in both passes. reduce.cpp puts that code after this file.
#include "lib/group.glsl"
#include "lib/layout.glsl"
#include "lib/math.glsl"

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

const uint STATE_ALIGNMENT = CommonSize >= 8 && CommonType != COMPLEX64 ? 8 : 4;
// One state for each slice and result.
layout(buffer_reference, std430, buffer_reference_align = STATE_ALIGNMENT) buffer Partials { State states[]; };

#if !MERGES
DEFINE_LAYOUT(Runs, RUNS_RANK, INPUTS)
DEFINE_LAYOUT(Kept, KEPT_RANK, INPUTS + 1)
#endif

#define DECLARE_INPUT(i) Input##i input##i;
struct Arguments {
  OPERATOR_ARGUMENTS
  uint64_t partials;
  uint results;
  uint slices;
  uint lanes;
#if !MERGES
  FOR_EACH_INPUT(DECLARE_INPUT)
  uint items;
  // A run is the innermost reduced dimension, and `runs` are the others.
  uint run_length;
  Divisor run_vectors;
  uint run_strides[INPUTS];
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
