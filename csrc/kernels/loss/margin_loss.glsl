// Sums max(0, margin - score of a label + score of another class) over all such pairs. A group owns one sample, which
// has one label, or with MULTILABEL a list of them. By MODE, it writes:
//   MARK      a one at each label
//   LOSS      the sample's loss
//   GRADIENT  the gradient of each score
#include "lib/bounds.glsl"
#include "lib/group.glsl"

#define MARK 0
#define LOSS 1
#define GRADIENT 2

#define T DataValue

struct Arguments {
  Data scores;
  Label labels;
  Data is_label;
  Data weight;
  Data grad;
  Output out_;
  Bounds bounds;
  T margin;
  T scale;
  uint classes;
  uint grad_stride;
  uint squared;
};
KERNEL_ARGUMENTS(Arguments);

DEFINE_GROUP_REDUCE(sum_group, T, add)
DEFINE_GROUP_REDUCE(least_in_group, uint, min)

uint64_t row;  // Where the sample's scores begin.

// Both stay in range whatever k is, because lavapipe loads once more after a loop has ended.
int64_t given_label(uint k) {
  return load(args.labels, MULTILABEL != 0 ? row + min(k, args.classes - 1) : uint64_t(group_id().x));
}
uint label(uint k) { return min(uint(given_label(k)), args.classes - 1); }

// A label out of range ends the list too.
uint count_labels() {
#if MULTILABEL
  uint count = args.classes;
  for (uint k = thread_id(); k < args.classes; k += THREADS) {
    if (given_label(k) == -1 || !in_bounds(args.bounds, given_label(k), int64_t(args.classes))) count = min(count, k);
  }
  return least_in_group(count, THREADS);
#else
  return uint(in_bounds(args.bounds, given_label(0), int64_t(args.classes)));
#endif
}

bool is_other(uint j) {
#if MULTILABEL
  return load(args.is_label, row + j) == 0;
#else
  return label(0) != j;
#endif
}

// The term of label k and class j, or for the gradient its derivative in the score of j.
T hinge(uint k, uint j) {
  const T excess = args.margin - load(args.scores, row + label(k)) + load(args.scores, row + j);
  if (!(excess > 0)) return 0;
  if (MODE == GRADIENT) return args.squared != 0 ? 2 * excess : 1;
  return args.squared != 0 ? excess * excess : excess;
}

void main() {
  row = uint64_t(group_id().x) * args.classes;
  const uint count = count_labels();
#if MODE == MARK
  for (uint k = thread_id(); k < count; k += THREADS) store(args.out_, row + label(k), T(1));
#else
  T scale = args.scale;
#if WEIGHTED
  if (count > 0) scale *= load(args.weight, label(0));
#endif
#if MODE == GRADIENT
  scale *= load(args.grad, uint64_t(group_id().x) * args.grad_stride);
#endif

  T total = 0;
  for (uint j = thread_id(); j < args.classes; j += THREADS) {
    if (!is_other(j)) continue;
    T sum = 0;
    for (uint k = 0; k < count; ++k) sum += hinge(k, j);
    if (MODE == GRADIENT) store(args.out_, row + j, sum * scale);
    total += sum;
  }

#if MODE == LOSS || !MULTILABEL
  total = sum_group(total, THREADS) * scale;
  if (thread_id() != 0) return;
  if (MODE == LOSS) store(args.out_, group_id().x, total);
  if (MODE == GRADIENT && count > 0) store(args.out_, row + label(0), -total);
#else
  // The group is divided among the labels. One that is listed twice counts twice.
  const uint lanes = max(THREADS >> findMSB(2 * max(count, 1) - 1), 1), lane = thread_id() & (lanes - 1);
  for (uint first = 0; first < count; first += THREADS / lanes) {
    const uint k = first + thread_id() / lanes;
    T sum = 0, repeats = 0;
    for (uint j = lane; j < args.classes; j += lanes) {
      if (is_other(j)) sum += hinge(k, j);
      if (j < count && label(j) == label(k)) ++repeats;
    }
    sum = sum_group(sum, lanes) * sum_group(repeats, lanes);
    if (lane == 0 && k < count) store(args.out_, row + label(k), -sum * scale);
  }
#endif
#endif
}
