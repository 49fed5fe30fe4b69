// One thread decides whether an optimizer's step is skipped, and tells the step's kernels and the host.
#include "lib/bounds.glsl"

struct Arguments {
  uint64_t error_slot;
  uint64_t verdict;
  int64_t step;
};
KERNEL_ARGUMENTS(Arguments);

void main() {
  ErrorRecord record = ErrorRecord(ErrorSlot(args.error_slot).record);
  const uint skipped = record.raised | record.skipped_step | Bytes4(record.alarm).bits;
  Bytes4(args.verdict).bits = skipped;
  if (skipped != 0) {
    record.skipped_step = 1;
  } else {
    record.last_step = max(record.last_step, args.step);
  }
}
