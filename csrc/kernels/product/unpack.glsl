// Writes a packed weight out as a contiguous matrix of the dtype Result. A thread owns one run. The format's file comes
// before this one.
struct Arguments {
  PackedWeight weight;
  Result result;
  uint first_row, rows;
  Divisor runs_per_row;
};
KERNEL_ARGUMENTS(Arguments);

void main() {
#ifdef USES_TABLES
  load_tables(args.weight);
  barrier();
#endif
  uint row = group_id().x * THREADS + thread_id();
  const uint column = split(row, args.runs_per_row) * PACKED_WIDTH;
  if (row >= args.rows) return;
  row += args.first_row;
  const Run run = unpack_run(load_packed(args.weight, row, column), column);
  ResultValue values[PACKED_WIDTH];
  UNROLL for (uint j = 0; j < PACKED_WIDTH; ++j)
    values[j] = decode(run, j);
  const Result line = advance(args.result, uint64_t(row) * args.weight.columns);
#if RAGGED_ROWS
  UNROLL for (uint j = 0; j < PACKED_WIDTH; ++j) {
    if (column + j < args.weight.columns) store(line, column + j, values[j]);
  }
#else
  store(line, column, values);
#endif
}
