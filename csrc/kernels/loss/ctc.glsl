// The CTC loss and its gradient, in logarithms. Odd states are a sample's labels, and even ones blanks. By MODE:
//   CHECK_LABELS  a thread copies one label, if it is in range
//   ALPHA         a group walks one sample from `first_step` to `end_step`, sharing the states among its threads
//   BETA          the same with time and states reversed, writing to `alpha`
//   GRADIENT      a thread owns one class of one sample and step, and finds that class among the sorted labels
// Sums are rounded in the CPU's order: the logarithms grow large, and the gradient is the exponential of a difference.
#include "lib/bounds.glsl"
#include "lib/layout.glsl"
#include "lib/math.glsl"

#define CHECK_LABELS 0
#define ALPHA 1
#define BETA 2
#define GRADIENT 3

#define T DataValue
#define IMPOSSIBLE T(-INFINITY)

struct Sample {
  uint steps;
  uint labels;
  uint first_target;
};
layout(buffer_reference, std430, buffer_reference_align = 4) readonly buffer Samples { Sample at[]; };
// Coherent, because each step reads what other threads wrote in the last.
layout(buffer_reference, std430, buffer_reference_align = DataSize) coherent buffer Variables { T at[]; };

struct Arguments {
  uint64_t samples;
  Data log_probs;
  Index targets;
  Label labels;
  Index order;
  Data alpha;
  Data beta;
  Data losses;
  Data grad;
  Data gradient;
  Bounds bounds;
  Divisor classes, batch, longest;
  uint steps, states, blank, count, first_step, end_step, zero_infinity;
};
KERNEL_ARGUMENTS(Arguments);

T log_sum(T a, T b, T c) {
  T most = max(max(a, b), c);
  if (most == IMPOSSIBLE) most = 0;
  precise T sum = log(exp(a - most) + exp(b - most) + exp(c - most)) + most;
  return sum;
}

uint64_t first_variable(uint n, uint t) { return (uint64_t(n) * args.steps + t) * args.states; }
uint64_t first_label(uint n) { return uint64_t(n) * args.longest.value; }

#if MODE == CHECK_LABELS

void main() {
  const uint index = group_id().x * THREADS + thread_id();
  if (index >= args.count) return;
  uint n = index;
  const uint k = split(n, args.longest);
  const Sample own = Samples(args.samples).at[n];
  int label = int(args.classes.value);
  if (k < own.labels) {
    const int64_t target = load(args.targets, own.first_target + k);
    label = in_bounds(args.bounds, target, int64_t(args.classes.value)) ? int(target) : int(args.blank);
  }
  store(args.labels, index, label);
}

#elif MODE == GRADIENT

T through(uint64_t variable) {
  precise T both = load(args.alpha, variable) + load(args.beta, variable);
  return both;
}

// The alignments that are at a state of class c at step t.
T through_class(uint n, uint t, uint c, uint labels) {
  const uint64_t row = first_variable(n, t);
  T sum = IMPOSSIBLE;
  if (c == args.blank) {
    for (int k = int(labels); k >= 0; --k) sum = log_sum(sum, through(row + 2 * k), IMPOSSIBLE);
  }
  const Label sorted = advance(args.labels, first_label(n));
  uint end = 0;
  for (uint high = labels; end < high;) {
    const uint middle = (end + high) / 2;
    if (load(sorted, middle) <= c) {
      end = middle + 1;
    } else {
      high = middle;
    }
  }
  for (; end > 0 && load(sorted, end - 1) == c; --end) {
    sum = log_sum(sum, through(row + 2 * load(args.order, first_label(n) + end - 1) + 1), IMPOSSIBLE);
  }
  return sum;
}

void main() {
  const uint index = group_id().x * THREADS + thread_id();
  if (index >= args.count) return;
  uint t = index;
  const uint c = split(t, args.classes);
  const uint n = split(t, args.batch);
  const Sample own = Samples(args.samples).at[n];
  const T loss = load(args.losses, n);
  T gradient = 0;
  if (t < own.steps && !(args.zero_infinity != 0 && loss == INFINITY)) {
    const T log_prob = load(args.log_probs, index);
    precise T log_posterior = through_class(n, t, c, own.labels) + loss - log_prob;
    gradient = (accurate_exp(log_prob) - accurate_exp(log_posterior)) * load(args.grad, n);
  }
  store(args.gradient, index, gradient);
}

#else

Sample own;

// From the order of the walk to that of memory.
uint step_at(uint i) { return MODE == BETA ? own.steps - 1 - i : i; }
uint state_at(uint i) { return MODE == BETA ? 2 * own.labels - i : i; }

Variables variables(uint i) { return Variables(advance(args.alpha, first_variable(group_id().x, step_at(i))).address); }

uint class_of(uint s) {
  return s % 2 == 0 ? args.blank : uint(load(args.labels, first_label(group_id().x) + state_at(s) / 2));
}

void main() {
  const uint n = group_id().x;
  own = Samples(args.samples).at[n];
  const uint last = 2 * own.labels;
  for (uint i = args.first_step; i < min(args.end_step, own.steps); ++i) {
    const Data log_probs = advance(args.log_probs, (uint64_t(step_at(i)) * args.batch.value + n) * args.classes.value);
    for (uint s = thread_id(); s <= last; s += THREADS) {
      const uint c = class_of(s);
      const T log_prob = load(log_probs, c);
      precise T variable = s < 2 ? log_prob : IMPOSSIBLE;
      if (i > 0) {
        Variables before = variables(i - 1);
        // A blank may be skipped, unless it parts two labels that are the same.
        const bool skips = s >= 2 && class_of(s - 2) != c;
        const T stay = before.at[state_at(s)];
        const T next = before.at[state_at(max(s, 1) - 1)];
        const T skip = before.at[state_at(max(s, 2) - 2)];
        variable = log_sum(stay, s >= 1 ? next : IMPOSSIBLE, skips ? skip : IMPOSSIBLE) + log_prob;
      }
      variables(i).at[state_at(s)] = variable;
    }
    memoryBarrierBuffer();
    barrier();
  }

#if MODE == ALPHA
  if (thread_id() != 0 || args.end_step < own.steps) return;
  Variables end = variables(max(own.steps, 1) - 1);
  const T on_label = end.at[max(last, 1) - 1];
  const T log_likelihood = log_sum(end.at[last], last > 0 ? on_label : IMPOSSIBLE, IMPOSSIBLE);
  store(args.losses, n, own.steps == 0 && last == 0 ? 0 : -log_likelihood);
#endif
}

#endif
