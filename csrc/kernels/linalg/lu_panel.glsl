// Gaussian elimination with partial pivoting, on a panel of a few columns. A team owns a matrix, and a thread every
// `team_size`-th row. No thread touches another's rows in memory: the two that are swapped pass through shared memory.
// Where a thread has only one row, STAGED columns of it stay in shared memory from the first step to the last.
#include "lib/group.glsl"
#include "linalg/block.glsl"

struct Arguments {
  Block a;
  Index pivots, info;
  uint batches, rows, columns, team_size;
  uint first;  // The panel's position on the whole matrix's diagonal.
  uint pivots_per_matrix, pivoting;
};
KERNEL_ARGUMENTS(Arguments);

// Columns whose loads are in flight together.
const uint IN_FLIGHT = SHORT_UNROLLING != 0 ? 2 : 8;

struct Candidate {
  RealValue magnitude;
  uint row;
};

Candidate better(Candidate a, Candidate b) {
  const bool first = mix(a.magnitude > b.magnitude, a.row < b.row, a.magnitude == b.magnitude);
  return Candidate(mix(b.magnitude, a.magnitude, first), mix(b.row, a.row, first));
}

#if SUBGROUP_SIZE
Candidate shuffle_xor(Candidate x, uint mask) {
  return Candidate(shuffle_xor(x.magnitude, mask), shuffle_xor(x.row, mask));
}
#endif
DEFINE_GROUP_REDUCE(best_of_team, Candidate, better)

// A team has a thread for each column, at least.
shared DataValue pivot_rows[THREADS], displaced_rows[THREADS];

Team team;
Block a;
uint rows;
#define pivot_row(column) pivot_rows[team.index * args.team_size + (column)]
#define displaced_row(column) displaced_rows[team.index * args.team_size + (column)]

#if STAGED
shared DataValue staged[STAGED][THREADS];
DataValue entry(uint row, uint column) { return staged[column][thread_id()]; }
void set_entry(uint row, uint column, DataValue x) { staged[column][thread_id()] = x; }
#else
DataValue entry(uint row, uint column) { return load(a, row, column); }
void set_entry(uint row, uint column, DataValue x) { store(a, row, column, x); }
#endif

bool owns(uint row) { return row < rows && (row & args.team_size - 1) == team.thread; }
uint first_row_from(uint row) { return row + (team.thread - row & args.team_size - 1); }

// Keeps the first of the largest, by LAPACK's measure.
void consider(inout Candidate best, DataValue x, uint row) {
  const RealValue magnitude = abs(real(x)) + abs(imag(x));
  if (magnitude > best.magnitude) best = Candidate(magnitude, row);
}

// Where there is no column left, the last one is repeated.
void load_columns(uint row, uint first, out DataValue xs[IN_FLIGHT]) {
  UNROLL for (uint i = 0; i < IN_FLIGHT; ++i)
    xs[i] = entry(row, min(first + i, args.columns - 1));
}

void swap_rows(uint j, uint pivot) {
  barrier();
  for (uint first = 0; first < args.columns; first += IN_FLIGHT) {
    DataValue xs[IN_FLIGHT];
    if (owns(pivot)) {
      load_columns(pivot, first, xs);
      UNROLL for (uint i = 0; i < IN_FLIGHT; ++i)
        pivot_row(min(first + i, args.columns - 1)) = xs[i];
    }
    if (owns(j)) {
      load_columns(j, first, xs);
      UNROLL for (uint i = 0; i < IN_FLIGHT; ++i)
        displaced_row(min(first + i, args.columns - 1)) = xs[i];
    }
  }
  barrier();
  if (pivot == j || !(owns(j) || owns(pivot))) return;
  for (uint column = 0; column < args.columns; ++column) {
    if (owns(j)) set_entry(j, column, pivot_row(column));
    if (owns(pivot)) set_entry(pivot, column, displaced_row(column));
  }
}

// Returns the thread's candidate for the next pivot, which spares reading that column again.
Candidate eliminate(uint j) {
  const DataValue pivot = pivot_row(j);
  Candidate best = Candidate(-1, j + 1);
  for (uint row = first_row_from(j + 1); row < rows; row += args.team_size) {
    DataValue factor = pivot;
    for (uint first = j; first < args.columns; first += IN_FLIGHT) {
      DataValue xs[IN_FLIGHT];
      load_columns(row, first, xs);
      // Under a zero that was chosen as the pivot, all are zeros.
      if (first == j) factor = is_nonzero(pivot) || args.pivoting == 0 ? div(xs[0], pivot) : xs[0];
      UNROLL for (uint i = 0; i < IN_FLIGHT; ++i) {
        if (first + i >= args.columns) break;
        const DataValue x = first + i == j ? factor : sub(xs[i], mul(factor, pivot_row(first + i)));
        set_entry(row, first + i, x);
        if (i == 1 && first == j) consider(best, x, row);
      }
    }
  }
  return best;
}

void main() {
  team = find_team(group_id().x, args.team_size);
  a = select_matrix(args.a, min(team.problem, args.batches - 1));
  rows = team.problem < args.batches ? args.rows : 0;
  const Index pivots = advance(args.pivots, uint64_t(team.problem) * args.pivots_per_matrix + args.first);
  const uint staged_columns = STAGED != 0 && team.thread < rows ? args.columns : 0;
  for (uint j = 0; j < staged_columns; ++j)
    set_entry(team.thread, j, load(a, min(team.thread, args.rows - 1), min(j, args.columns - 1)));
  Candidate best = Candidate(-1, 0);
  for (uint row = team.thread; row < rows; row += args.team_size) consider(best, entry(row, 0), row);
  uint failure = 0;
  for (uint j = 0; j < args.columns; ++j) {
    const uint pivot = args.pivoting != 0 ? best_of_team(best, args.team_size).row : j;
    swap_rows(j, pivot);
    if (owns(0)) store(pivots, j, int(args.first + pivot + 1));
    if (failure == 0 && !is_nonzero(pivot_row(j))) failure = args.first + j + 1;
    best = eliminate(j);
  }
  for (uint j = 0; j < staged_columns; ++j) store(a, team.thread, j, entry(team.thread, j));
  if (owns(0) && (args.first == 0 || load(args.info, team.problem) == 0)) store(args.info, team.problem, int(failure));
}
