// One step of a factorization by Householder reflections. It finds the reflection that leaves only a real number in the
// first row of `x`, as LAPACK chooses it, and applies that to each column of `a`. A team of `lanes` threads owns a
// column. Every team derives the reflection for itself, in the loop that it needs anyway, so a step is one dispatch.
#include "lib/group.glsl"
#include "lib/layout.glsl"
#include "linalg/block.glsl"

#define T DataValue

struct Arguments {
  Block a, x;
  // A team after the last column, if there is one, writes these. The vector's first element, which is one, gives its
  // place to what is left of `x`.
  Block vector, factor;
  Divisor teams_per_matrix;
  uint teams, rows, columns, lanes;
  uint interleaved;  // So many teams take turns among neighbouring threads, for an `a` whose rows are contiguous.
  uint conjugate;
};
KERNEL_ARGUMENTS(Arguments);

struct Sums {
  RealValue squares;  // Of x below its first row.
  T dot;              // Of that and the column.
  T first;            // The column's first element, which is about to be overwritten.
};

Sums add(Sums a, Sums b) { return Sums(a.squares + b.squares, add(a.dot, b.dot), add(a.first, b.first)); }

#if SUBGROUP_SIZE
Sums shuffle_xor(Sums x, uint mask) {
  return Sums(shuffle_xor(x.squares, mask), shuffle_xor(x.dot, mask), shuffle_xor(x.first, mask));
}
#endif
DEFINE_GROUP_REDUCE(largest_of_team, RealValue, max)
DEFINE_GROUP_REDUCE(sum_of_team, Sums, add)

T times(T x, RealValue factor) { return mul(x, convert(Data, factor)); }

Block x;
RealValue scale = 1;

T scaled_x(uint row) {
  const T value = times(load(x, row, 0), scale);
  return args.conjugate != 0 ? conj(value) : value;
}

void main() {
  const uint run = args.lanes * args.interleaved, lane = thread_id() % run / args.interleaved;
  const uint team =
      (group_id().x * (THREADS / run) + thread_id() / run) * args.interleaved + thread_id() % args.interleaved;
  uint matrix = min(team, args.teams - 1);
  const uint column = split(matrix, args.teams_per_matrix), rows = team < args.teams ? args.rows : 0;
  const bool records = column == args.columns;
  const Block a = select_matrix(args.a, matrix);
  x = select_matrix(args.x, matrix);

  // With its largest part near one, no square of x that matters leaves the dtype's range.
  RealValue largest = 0;
  for (uint row = lane; row < rows; row += args.lanes) {
    const T value = load(x, row, 0);
    largest = max(largest, max(abs(real(value)), abs(imag(value))));
  }
  int exponent;
  frexp(largest_of_team(largest, args.interleaved, run), exponent);
  exponent = max(min(exponent, RealSize == 8 ? 1022 : 126), RealSize == 8 ? -1022 : -126);
  scale = times_power_of_two(RealValue(1), -exponent);

  const T zero = convert(Data, 0);
  const Block target = records ? x : a;
  const uint target_column = records ? 0 : column;
  Sums sums = Sums(0, zero, zero);
  for (uint row = lane; row < rows; row += args.lanes) {
    const T value = row == 0 ? zero : scaled_x(row), element = load(target, row, target_column);
    sums = add(sums, Sums(real(mul(value, conj(value))), mul(conj(value), element), row == 0 ? element : zero));
  }
  sums = sum_of_team(sums, args.interleaved, run);

  // The reflection is I - tau v v^H, where v is one and then `gain` times the rest of x.
  const T alpha = scaled_x(0);
  const bool trivial = sums.squares == 0 && imag(alpha) == 0;
  const RealValue beta =
      trivial ? real(alpha) : -copysign(sqrt(real(mul(alpha, conj(alpha))) + sums.squares), real(alpha));
  const T lead = sub(alpha, convert(Data, beta));
  const T tau = trivial ? zero : div(lead, convert(Data, -beta)), gain = trivial ? zero : reciprocal(lead);

  if (records) {
    const Block vector = select_matrix(args.vector, matrix);
    for (uint row = lane; row < rows; row += args.lanes) {
      store(vector, row, 0, row == 0 ? convert(Data, times_power_of_two(beta, exponent)) : mul(scaled_x(row), gain));
    }
    if (lane == 0 && rows != 0) store(select_matrix(args.factor, matrix), 0, 0, tau);
  } else if (!trivial) {
    const T weight = mul(conj(tau), add(sums.first, mul(conj(gain), sums.dot))), rest_weight = mul(weight, gain);
    for (uint row = lane; row < rows; row += args.lanes) {
      store(a, row, column, sub(load(a, row, column), row == 0 ? weight : mul(rest_weight, scaled_x(row))));
    }
  }
}
