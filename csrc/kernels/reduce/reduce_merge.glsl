// The second pass of a reduction: combines the states that the slices of reduce.glsl left.
// A group owns `lanes` results, and its threads that are `lanes` apart share one.
DEFINE_GROUP_REDUCE(reduce_group, State, combine)

const uint BATCH = 4;

void main() {
  const uint lanes = args.lanes;
  const uint sharers = THREADS >> findMSB(lanes);
  const uint sharer = thread_id() >> findMSB(lanes);
  const Offset result = group_index() * lanes + (thread_id() & (lanes - 1));
  const Offset position = min(result, args.results - 1);

  State s = identity(position);
  for (uint first = sharer; first < args.slices; first += BATCH * sharers) {
    State batch[BATCH];
    UNROLL for (uint i = 0; i < BATCH; ++i) {
      batch[i] = partial_state(min(first + i * sharers, args.slices - 1), position);
    }
    UNROLL for (uint i = 0; i < BATCH; ++i) {
      if (first + i * sharers < args.slices) s = combine(s, batch[i]);
    }
  }
  s = reduce_group(s, lanes, THREADS);
  if (sharer == 0 && result < args.results) finish(s, position);
}
