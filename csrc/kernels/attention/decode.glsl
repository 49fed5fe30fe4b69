// Attention of a few queries over a long cache, which is bound by reading the cache. A group owns one span of one
// head's keys, and QUERIES of the queries that share that head. LANES threads share a key, VECTORS vectors each; every
// such team keeps a softmax of its own, and the teams merge at the end. If SPLIT, decode_merge.glsl then merges the
// spans.
#include "attention/problem.glsl"
#include "lib/group.glsl"

struct Arguments {
  Problem shared_problem;
  Float32 partials;  // [query, span, value_depth + 2]: the weighted values, the largest score and the total weight.
  uint spans;
  uint span_keys;
};
KERNEL_ARGUMENTS(Arguments);
#define problem args.shared_problem

const uint VECTOR = 16 / DataSize;
const uint ELEMENTS = VECTORS * VECTOR;
const uint LANES = DEPTH / ELEMENTS;
const uint TEAMS = THREADS / LANES;

DEFINE_GROUP_REDUCE(group_max, float, max)
DEFINE_GROUP_REDUCE(group_sum, float, add)
shared float team_sums[TEAMS * DEPTH];

uint own_column(uint j) { return (j / VECTOR * LANES + thread_id() % LANES) * VECTOR + j % VECTOR; }

void load_own(Matrix matrix, uint row, out float xs[ELEMENTS]) {
  UNROLL for (uint first = 0; first < ELEMENTS; first += VECTOR) {
    float run[VECTOR];
    load_run(matrix, row, own_column(first), run);
    UNROLL for (uint j = 0; j < VECTOR; ++j)
      xs[first + j] = run[j];
  }
}

struct Query {
  bool exists;
  uint head;
  uint position;
  float elements[ELEMENTS];
  float largest;
  float total;
  float sums[ELEMENTS];
};

Query start_query(uint batch, uint key_head, uint number) {
  const uint last = problem.heads_per_key * problem.queries - 1;
  Query query;
  query.exists = number <= last;
  query.head = key_head * problem.heads_per_key + min(number, last) / problem.queries;
  query.position = min(number, last) % problem.queries;
  load_own(matrix_of(problem.query, batch, query.head, problem.queries, problem.depth), query.position, query.elements);
  query.largest = -UNBOUNDED;
  query.total = 0;
  UNROLL for (uint j = 0; j < ELEMENTS; ++j)
    query.sums[j] = 0;
  return query;
}

// Takes in the team's KEYS keys, which are TEAMS apart.
void attend(inout Query query, uint batch, uint first, float keys[KEYS][ELEMENTS], float values[KEYS][ELEMENTS]) {
  float scores[KEYS];
  float best = query.largest;
  UNROLL for (uint i = 0; i < KEYS; ++i) {
    const uint key = first + i * TEAMS;
    float product = 0;
    UNROLL for (uint j = 0; j < ELEMENTS; ++j)
      product += query.elements[j] * keys[i][j];
    scores[i] = group_sum(product, LANES) * problem.scale;
    if (HAS_BIAS != 0)
      scores[i] += bias_at(problem.bias, batch, query.head, query.position, min(key, problem.keys - 1));
    if (key >= problem.keys || (CAUSAL != 0 && key > query.position)) scores[i] = -UNBOUNDED;
    best = max(best, scores[i]);
  }
  const float shift = shift_for(best);
  const float decay = exp(query.largest - shift);
  query.largest = best;
  query.total *= decay;
  UNROLL for (uint j = 0; j < ELEMENTS; ++j)
    query.sums[j] *= decay;
  UNROLL for (uint i = 0; i < KEYS; ++i) {
    const float weight = exp(scores[i] - shift);
    query.total += weight;
    UNROLL for (uint j = 0; j < ELEMENTS; ++j)
      query.sums[j] += weight * values[i][j];
  }
}

void finish(Query query, uint batch, uint span) {
  const float largest = group_max(query.largest, LANES, THREADS);
  const float decay = exp(query.largest - shift_for(largest));
  const float total = group_sum(query.total * decay, LANES, THREADS);
  barrier();
  UNROLL for (uint j = 0; j < ELEMENTS; ++j)
    team_sums[thread_id() / LANES * DEPTH + own_column(j)] = query.sums[j] * decay;
  barrier();
  if (!query.exists) return;

  const uint64_t index = (uint64_t(batch) * problem.heads + query.head) * problem.queries + query.position;
  const Float32 partial = advance(args.partials, (index * args.spans + span) * (problem.value_depth + 2));
  const Matrix result = matrix_of(problem.result, batch, query.head, problem.queries, problem.value_depth);
  for (uint column = thread_id(); column < problem.value_depth; column += THREADS) {
    float sum = 0;
    UNROLL for (uint team = 0; team < TEAMS; ++team)
      sum += team_sums[team * DEPTH + column];
    if (SPLIT != 0) {
      store(partial, column, sum);
    } else {
      store(address_of(result, query.position, column), 0, sum * reciprocal_or_zero(total));
    }
  }
  if (thread_id() != 0) return;
  if (SPLIT != 0) {
    store(partial, problem.value_depth, largest);
    store(partial, problem.value_depth + 1, total);
  } else {
    store(problem.logsumexp, index, logsumexp_of(largest, total));
  }
}

void main() {
  const uint batch = group_id().z;
  const uint key_head = group_id().y;
  const uint span = SPLIT != 0 ? group_id().x % args.spans : 0;
  const uint pack = SPLIT != 0 ? group_id().x / args.spans : group_id().x;
  const Matrix key = matrix_of(problem.key, batch, key_head, problem.keys, problem.depth);
  const Matrix value = matrix_of(problem.value, batch, key_head, problem.keys, problem.value_depth);

  Query queries[QUERIES];
  UNROLL for (uint q = 0; q < QUERIES; ++q)
    queries[q] = start_query(batch, key_head, pack * QUERIES + q);

  const uint end = min(problem.keys, (span + 1) * args.span_keys);
  for (uint step = span * args.span_keys; step < end; step += KEYS * TEAMS) {
    const uint first = step + thread_id() / LANES;
    float keys[KEYS][ELEMENTS], values[KEYS][ELEMENTS];
    UNROLL for (uint i = 0; i < KEYS; ++i) {
      load_own(key, first + i * TEAMS, keys[i]);
      load_own(value, first + i * TEAMS, values[i]);
    }
    UNROLL for (uint q = 0; q < QUERIES; ++q)
      attend(queries[q], batch, first, keys, values);
  }
  // Mesa unrolls no loop that holds another, and indexing by `q` would then keep the queries in memory throughout.
  for (uint q = 0; q < QUERIES; ++q) {
    finish(queries[0], batch, span);
    UNROLL for (uint i = 1; i < QUERIES; ++i)
      queries[i - 1] = queries[i];
  }
}
