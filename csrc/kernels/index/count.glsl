// Counts positions in bins. A group counts ITEMS for each of its threads in shared memory, then adds that to `counts`.
struct Arguments {
  Position positions;
  uint64_t counts;
  uint size;
  uint bins;
};
KERNEL_ARGUMENTS(Arguments);

const uint BATCH = 8;  // Loads that overlap.

shared uint counters[MOST_BINS];

void main() {
  for (uint bin = thread_id(); bin < args.bins; bin += THREADS) counters[bin] = 0;
  barrier();
  for (uint item = 0; item < ITEMS; item += BATCH) {
    const uint first = (group_id().x * ITEMS + item) * THREADS + thread_id();
    uint64_t bins[BATCH];
    UNROLL for (uint j = 0; j < BATCH; ++j)
      bins[j] = uint64_t(load(args.positions, min(first + j * THREADS, args.size - 1)));
    UNROLL for (uint j = 0; j < BATCH; ++j) {
      if (first + j * THREADS < args.size && bins[j] < args.bins) atomicAdd(counters[uint(bins[j])], 1u);
    }
  }
  barrier();
  for (uint bin = thread_id(); bin < args.bins; bin += THREADS) {
    Bytes4 total = Bytes4(args.counts + 4 * bin);
    if (counters[bin] != 0) atomicAdd(total.bits, counters[bin]);
  }
}
