// Picks each sample's score at its target class. BACKWARD writes that score's gradient instead, into zeros.
// A thread owns STEPS samples. If there are `partials`, each group leaves its sums there for a second pass.
#include "lib/bounds.glsl"
#include "lib/group.glsl"
#include "lib/layout.glsl"

#define T CommonValue

// As at::Reduction numbers them.
const uint NONE = 0;
const uint MEAN = 1;

const uint STEPS = 4;

struct Strides {
  uint image, row, column;
};

struct Arguments {
  Data scores;
  Target target;
  Weight weight;
  Loss losses;
  Total total_weight;
  Common partials;
  Bounds bounds;
  int64_t ignore_index;
  uint count, classes, class_stride, weight_stride, reduction;
  Divisor height, width;
  Strides score_strides, target_strides, loss_strides;
};
KERNEL_ARGUMENTS(Arguments);

DEFINE_GROUP_REDUCE(sum_group, T, add)

uint64_t offset_of(uint index, Strides strides) {
  const uint column = split(index, args.width);
  const uint row = split(index, args.height);
  return uint64_t(index) * strides.image + uint64_t(row) * strides.row + uint64_t(column) * strides.column;
}

void main() {
  T total_loss = 0;
  T total_weight = 0;
  UNROLL for (uint i = 0; i < STEPS; ++i) {
    const uint index = (group_id().x * STEPS + i) * THREADS + thread_id();
    if (index >= args.count) break;
    const int64_t target = int64_t(load(args.target, offset_of(index, args.target_strides)));
    const uint64_t loss_offset = offset_of(index, args.loss_strides);
    T loss = 0;
    if (target != args.ignore_index && in_bounds(args.bounds, target, int64_t(args.classes))) {
      const T weight = args.weight.address != 0 ? T(load(args.weight, uint64_t(target) * args.weight_stride)) : T(1);
      const uint64_t score_offset = offset_of(index, args.score_strides) + uint64_t(target) * args.class_stride;
#if BACKWARD
      const T divisor = args.reduction == MEAN ? T(load(args.total_weight, 0)) : T(1);
      store(args.scores, score_offset, -weight * (T(load(args.losses, loss_offset)) / divisor));
#else
      loss = -weight * load(args.scores, score_offset);
      total_loss += loss;
      total_weight += weight;
#endif
    }
    if (BACKWARD == 0 && args.reduction == NONE) store(args.losses, loss_offset, LossValue(loss));
  }

#if !BACKWARD
  if (args.reduction == NONE) {
    if (group_id().x == 0 && thread_id() == 0) store(args.total_weight, 0, TotalValue(0));
    return;
  }
  total_loss = sum_group(total_loss, THREADS);
  total_weight = sum_group(total_weight, THREADS);
  if (thread_id() != 0) return;
  if (args.partials.address != 0) {
    store(args.partials, group_id().x, total_loss);
    store(args.partials, group_id().x + ceil_div(args.count, THREADS * STEPS), total_weight);
  } else {
    store(args.losses, 0, LossValue(args.reduction == MEAN ? total_loss / total_weight : total_loss));
    store(args.total_weight, 0, TotalValue(total_weight));
  }
#endif
}
