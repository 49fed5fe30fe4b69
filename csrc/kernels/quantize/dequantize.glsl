// Undoes quantize.glsl. `lanes` threads share a block.
struct Arguments {
  Data values;
  Byte codes;
  Table absmax, table;
  uint64_t count;
  uint block_size, lanes;
};
KERNEL_ARGUMENTS(Arguments);

void main() {
  const uint lanes = args.lanes, lane = thread_id() & (lanes - 1);
  const uint block = group_id().x * (THREADS >> findMSB(lanes)) + (thread_id() >> findMSB(lanes));
  const uint64_t first = uint64_t(block) * args.block_size;
  const uint size = first < args.count ? uint(min(args.count - first, uint64_t(args.block_size))) : 0;
  const float absmax = load(args.absmax, size > 0 ? block : 0);
  for (uint i = lane; i < size; i += lanes) {
    const uint bits = uint(load(args.codes, LEVELS == 16 ? (first + i) / 2 : first + i));
    const uint code = LEVELS == 16 && i % 2 == 0 ? bits >> 4 : bits % LEVELS;
    store(args.values, first + i, load(args.table, code) * absmax);
  }
}
