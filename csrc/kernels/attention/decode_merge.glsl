// Merges the spans of decode.glsl. A group owns one query, and a thread some columns of its result.
#include "attention/problem.glsl"
#include "lib/group.glsl"

struct Arguments {
  Problem shared_problem;
  Float32 partials;
  uint spans;  // At most THREADS.
};
KERNEL_ARGUMENTS(Arguments);
#define problem args.shared_problem

DEFINE_GROUP_REDUCE(group_max, float, max)
DEFINE_GROUP_REDUCE(group_sum, float, add)
shared float decays[THREADS];

void main() {
  const uint query = group_id().x;
  const uint64_t index = (uint64_t(group_id().z) * problem.heads + group_id().y) * problem.queries + query;
  const uint pitch = problem.value_depth + 2;
  const Float32 partials = advance(args.partials, index * args.spans * pitch);

  const uint own = min(thread_id(), args.spans - 1) * pitch + problem.value_depth;
  const float largest = group_max(load(partials, own), THREADS);
  const float decay = thread_id() < args.spans ? exp(load(partials, own) - shift_for(largest)) : 0;
  const float total = group_sum(decay * load(partials, own + 1), THREADS);
  decays[thread_id()] = decay;
  barrier();

  const Matrix result = matrix_of(problem.result, group_id().z, group_id().y, problem.queries, problem.value_depth);
  for (uint column = thread_id(); column < problem.value_depth; column += THREADS) {
    float sum = 0;
    for (uint span = 0; span < args.spans; ++span) sum += decays[span] * load(partials, span * pitch + column);
    store(address_of(result, query, column), 0, sum * reciprocal_or_zero(total));
  }
  if (thread_id() == 0) store(problem.logsumexp, index, logsumexp_of(largest, total));
}
