// Decides which of the boxes from `first` to `end`, at most CHUNK, are kept. All before them are decided. By MODE:
//   COMPARE  a thread holds one box against 32 better ones. If one that is kept overlaps it, it is dropped.
//            Those of its own chunk that overlap it are its rivals, one bit each.
//   DECIDE   one group goes through the chunk, 32 boxes at a time, and drops those with a rival that is kept.
#include "lib/math.glsl"

#define COMPARE 0
#define DECIDE 1

#define T DataValue

struct Arguments {
  Data boxes;
  Flag kept;
  Word rivals;  // [word, box]
  T threshold;
  uint first;
  uint end;
};
KERNEL_ARGUMENTS(Arguments);

#if MODE == COMPARE

// Rounded as on the CPU, so that an overlap at the threshold is judged alike.
bool overlap(T a[4], T b[4]) {
  precise T shared_area = max(min(a[2], b[2]) - max(a[0], b[0]), 0) * max(min(a[3], b[3]) - max(a[1], b[1]), 0);
  precise T joint_area = (a[2] - a[0]) * (a[3] - a[1]) + (b[2] - b[0]) * (b[3] - b[1]) - shared_area;
  return shared_area > 0 ? div(shared_area, joint_area) > args.threshold : args.threshold < 0 && abs(joint_area) > 0;
}

void main() {
  const uint box = args.first + group_id().x * THREADS + thread_id();
  const uint others = group_id().y * 32;
  if (box >= args.end) return;
  const bool decided = others < args.first;
  T own[4], other[4];
  load(args.boxes, uint64_t(box) * 4, own);
  uint bits = 0;
  for (uint i = others; i < min(others + 32, box); ++i) {
    if (decided && load(args.kept, i) == 0) continue;
    load(args.boxes, uint64_t(i) * 4, other);
    bits |= uint(overlap(other, own)) << i % 32;
  }
  if (!decided) store(args.rivals, (others - args.first) / 32 * CHUNK + box - args.first, bits);
  if (decided && bits != 0) store(args.kept, box, 0);
}

#else

const uint BOXES = CHUNK / THREADS;

// The rivals that 32 boxes have among themselves. A box that is dropped already is its own rival.
shared uint contest[32];

void main() {
  const uint count = args.end - args.first;
  bool kept[BOXES];
  UNROLL for (uint j = 0; j < BOXES; ++j) {
    const uint box = j * THREADS + thread_id();
    kept[j] = box < count && load(args.kept, args.first + box) != 0;
  }

  for (uint word = 0; word * 32 < count; ++word) {
    uint rivals[BOXES];
    UNROLL for (uint j = 0; j < BOXES; ++j) {
      const uint box = j * THREADS + thread_id();
      rivals[j] = load(args.rivals, word * CHUNK + min(box, count - 1));
      if (box / 32 == word) contest[box % 32] = kept[j] ? rivals[j] : 1u << box % 32;
    }
    barrier();
    uint winners = 0;
    UNROLL_ON_GPU for (uint i = 0; i < 32; ++i) {
      if ((contest[i] & (winners | 1u << i)) == 0) winners |= 1u << i;
    }
    barrier();
    UNROLL for (uint j = 0; j < BOXES; ++j)
      kept[j] = kept[j] && (rivals[j] & winners) == 0;
  }

  UNROLL for (uint j = 0; j < BOXES; ++j) {
    const uint box = j * THREADS + thread_id();
    if (box < count) store(args.kept, args.first + box, int(kept[j]));
  }
}

#endif
