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
  const uint skipped = record.raised | record.skipping | Bytes4(record.alarm).bits;
  Bytes4(args.verdict).bits = skipped;
  if (skipped != 0) {
    if (record.first_skipped == 0) record.first_skipped = args.step;
    record.skipping = 1;
  } else {
    record.last_applied = max(record.last_applied, args.step);
  }
}
