// Joins neighbouring solved parts of a tridiagonal matrix, or with SINGULAR of a bidiagonal one (Gu and Eisenstat,
// 1995). A part has a slot for each column, and a team of `lanes` threads owns one slot of a pair.
//
// In its halves' vectors a pair is diag(d) + z z^T, with d squared for singular values. Its values are the roots of
// 1 + sum(z^2 / (d - x)), one after each pole d. LAPACK sets aside equal poles and vanishing z, which is serial work.
// Here both are moved by far less than a rounding error instead, so that every slot takes the same steps.
//
// A bidiagonal part has one column more than rows. Its last slot holds its null vector, and on the left the row that
// links it to the next part. A rotation leaves one of a pair's two null vectors null, and the other is the first pole.
#include "lib/group.glsl"
#include "lib/math.glsl"

#define T DataValue

// `pass` is one of:
#define POLES 0
#define ROOTS 1
#define WEIGHTS 2
#define VECTORS 3

struct Arguments {
  Data values, links_before, links_after;
  Data vectors;                    // The halves' right vectors, as columns.
  Data left_update, right_update;  // For each half, a row for each new vector.
  uint64_t slots;
  uint pass, teams, slots_per_matrix, padded_slots, half_size, width, lanes, wants_left;
};
KERNEL_ARGUMENTS(Arguments);

// The first five are in the order of the poles, and the others in that of the halves.
layout(buffer_reference, std430, buffer_reference_align = 16) buffer Slot {
  T d, z;
  T exact_z;  // The one for which the computed roots are exact, which makes the vectors orthogonal.
  T offset;   // The root's, from the nearer pole. The difference would not have these digits.
  uint nearer;
  uint rank;
  int exponent;  // The power of two by which the pair is scaled.
};
const uint SLOT_BYTES = 48;

// A pair is scaled to below 2^UNIT, where the products of the tiny numbers below are still normal.
const int UNIT = 48;
// Each pole lies so much further than its rank's predecessor. That term is kept apart, so it is never rounded away.
const T SPACING = DataSize == 8 ? T(1.0LF / 1099511627776.0LF) : T(256);
const T SMALLEST_Z = SPACING / 262144 / (SINGULAR != 0 && DataSize == 4 ? 1 : 16777216);
const T SMALLEST_OFFSET = DataSize == 8 ? T(1e-200LF) : T(1e-36);

#if DataSize == 8
#define Bits uint64_t
#define to_bits doubleBitsToUint64
#define from_bits uint64BitsToDouble
#else
#define Bits uint
#define to_bits floatBitsToUint
#define from_bits uintBitsToFloat
#endif

DEFINE_GROUP_REDUCE(sum_of_team, T, add)
DEFINE_GROUP_REDUCE(product_of_team, T, mul)
DEFINE_GROUP_REDUCE(largest_of_team, T, max)

uint lane, first, own;  // The pair's first slot in the batch, and the team's in the pair.
uint count;             // The pair's slots. It is zero if there is nothing to join, or nothing for this team.
uint poles;

Slot slot(uint index) { return Slot(args.slots + uint64_t(first + min(index, 2 * args.half_size - 1)) * SLOT_BYTES); }

// Pole j less pole k.
T gap(uint j, uint k) {
  const T a = slot(j).d, b = slot(k).d;
  precise T difference = (a - b) + (T(j) - T(k)) * SPACING;
  return SINGULAR != 0 ? difference * (a + b + T(j + k) * SPACING) : difference;
}

// Pole j less root i.
T distance_to_root(uint j, uint i) {
  precise T difference = gap(j, slot(i).nearer) - slot(i).offset;
  return difference;
}

T spaced_pole(uint j) { return slot(j).d + T(j) * SPACING; }

T singular_value(uint nearer, T offset) { return sqrt(spaced_pole(nearer) * spaced_pole(nearer) + offset); }

// The linking row's element for a slot.
T link(uint j, int exponent) {
  const bool after = j >= args.half_size;
  const uint tear = first + args.half_size - 1;
  const T factor = after ? load(args.links_after, tear) : load(args.links_before, tear);
  const uint64_t row = tear + uint(after);
  return times_power_of_two(factor, SINGULAR != 0 ? exponent : exponent / 2) *
         load(args.vectors, row * args.half_size + (j & args.half_size - 1));
}

// Returns the first pole's z, with the shares of it that the two null vectors have.
T join_null_vectors(int exponent, out T cosine, out T sine) {
  const T a = link(args.half_size - 1, exponent), b = link(poles, exponent), size = hypot(a, b);
  cosine = size < SMALLEST_Z ? T(1) : div(a, size);
  sine = size < SMALLEST_Z ? T(0) : div(b, size);
  return size;
}

T sort_key(uint j) { return SINGULAR != 0 && j == args.half_size - 1 ? T(-1) : load(args.values, first + j); }

void sort_poles() {
  const T key = sort_key(own);
  T largest = 0, rank = 0;
  for (uint j = lane; j < poles; j += args.lanes) {
    largest = max(largest, abs(load(args.values, first + j)));
    rank += T(sort_key(j) < key || (sort_key(j) == key && j < own));
  }
  largest = largest_of_team(largest, args.lanes);
  const uint place = uint(sum_of_team(rank, args.lanes));
  if (lane != 0 || count == 0) return;

  const uint tear = first + args.half_size - 1;
  const T links = max(abs(load(args.links_before, tear)), abs(load(args.links_after, tear)));
  int exponent;
  frexp(max(largest, SINGULAR != 0 ? links : links * links), exponent);
  exponent = UNIT - exponent & ~1;
  slot(own).exponent = exponent;
  slot(own).rank = place;
  if (own >= poles) return;
  T cosine, sine;
  const T z =
      SINGULAR != 0 && own == args.half_size - 1 ? join_null_vectors(exponent, cosine, sine) : link(own, exponent);
  slot(place).d = times_power_of_two(load(args.values, first + own), exponent);
  slot(place).z = abs(z) < SMALLEST_Z ? SMALLEST_Z : z;
}

// It rises from each pole to the next. The origin's term is added last: lost in a sum that then cancels, it would leave
// a root on both sides of its pole.
T secular(uint origin, T offset) {
  T sum = 0;
  for (uint j = lane; j < poles; j += args.lanes) {
    precise T distance = gap(j, origin) - offset;
    sum += j == origin ? T(0) : slot(j).z * slot(j).z / distance;
  }
  precise T value = (1 + sum_of_team(sum, args.lanes)) - slot(origin).z * slot(origin).z / offset;
  return value;
}

// Bisects the bits of the offset, which finds it to the last one however small it is.
void find_root() {
  T squares = 0;
  for (uint j = lane; j < poles; j += args.lanes) squares += slot(j).z * slot(j).z;
  squares = sum_of_team(squares, args.lanes);
  const bool last = own + 1 >= poles;
  const T reach = last ? 2 * squares : gap(own + 1, own) / 2;
  const bool near_next = secular(own, reach) < 0 && !last;
  const uint nearer = own + uint(near_next);
  const T direction = near_next ? -1 : 1;

  Bits low = to_bits(SMALLEST_OFFSET), high = to_bits(reach);
  for (uint step = 1; step < 8 * DataSize; ++step) {
    const Bits middle = (low + high + 1) >> 1;
    const bool beyond = direction * secular(nearer, direction * from_bits(middle)) >= 0;
    high = beyond ? middle : high;
    low = beyond ? low : middle;
  }
  if (lane != 0 || own >= poles) return;

  const T offset = direction * from_bits(high);
  slot(own).nearer = nearer;
  slot(own).offset = offset;
  const T change = SINGULAR != 0 ? offset / (spaced_pole(nearer) + singular_value(nearer, offset)) : offset;
  // A change within the spacing is our own doing. Without it, a zero stays zero.
  const T value = SINGULAR != 0 && slot(nearer).d == 0 ? singular_value(nearer, offset) : slot(nearer).d + change;
  store(args.values, first + own,
        times_power_of_two(abs(change) <= SPACING ? slot(nearer).d : value, -slot(own).exponent));
}

// Löwner's formula. Each root is paired with the pole just beyond it, so that no factor is above one. Their square
// roots stay far from underflow.
void correct_weight() {
  T product = 1;
  for (uint i = lane; i + 1 < poles; i += args.lanes) {
    product *= div(sqrt(abs(distance_to_root(own, i))), sqrt(abs(gap(own, i < own ? i : i + 1))));
  }
  product = product_of_team(product, args.lanes);
  if (lane != 0 || own >= poles) return;
  slot(own).exact_z = copysign(product * sqrt(abs(distance_to_root(own, poles - 1))), slot(own).z);
}

// The root's two vectors at pole j, scaled so that their squares are in range.
void components(uint j, out T left, out T right) {
  const uint nearer = slot(own).nearer;
  const T offset = slot(own).offset;
  const T quotient = j == nearer ? slot(j).exact_z : div(slot(j).exact_z, -distance_to_root(j, own));
  const T factor = j == nearer ? T(1) : offset;
  right = quotient * factor;
  if (SINGULAR == 0) return;
  const T value = singular_value(nearer, offset);
  left = j == 0 ? div(offset, value) : spaced_pole(j) * quotient * div(factor, value);
}

void write_vectors(bool has_column) {
  const bool is_root = own < poles, is_null = SINGULAR != 0 && count != 0 && own == poles;
  T left = 0, right = 0, left_squares = 0, right_squares = 0;
  for (uint j = lane; j < (is_root ? poles : 0); j += args.lanes) {
    components(j, left, right);
    left_squares += left * left;
    right_squares += right * right;
  }
  const T left_norm = SINGULAR != 0 ? sqrt(sum_of_team(left_squares, args.lanes)) : T(1);
  const T right_norm = sqrt(sum_of_team(right_squares, args.lanes));

  T cosine = 1, sine = 0;
  if (SINGULAR != 0 && (is_root || is_null)) join_null_vectors(slot(own).exponent, cosine, sine);
  const uint null_before = args.half_size - 1, rows = has_column ? 2 * args.half_size : 0;
  for (uint j = lane; j < rows; j += args.lanes) {
    const bool null_after = SINGULAR != 0 && j == poles;
    left = right = T(j == own && !is_root);
    if (is_root && j < count) {
      components(null_after ? 0 : min(slot(j).rank, poles - 1), left, right);
      left = null_after ? T(0) : div(left, left_norm);
      right = div(right, right_norm) * (null_after ? sine : j == null_before ? cosine : T(1));
    } else if (is_null) {
      right = null_after ? cosine : j == null_before ? -sine : T(0);
    }
    const uint64_t part = (first + j) / args.half_size;
    const uint64_t place = (part * args.width + own) * args.half_size + (j & args.half_size - 1);
    if (args.wants_left != 0) store(args.left_update, place, left);
    store(args.right_update, place, right);
  }
}

void main() {
  const uint team = group_id().x * (THREADS / args.lanes) + thread_id() / args.lanes;
  lane = thread_id() % args.lanes;
  own = team & 2 * args.half_size - 1;
  first = team - own;
  const uint begin = min(first & args.padded_slots - 1, args.slots_per_matrix);
  count = min(args.slots_per_matrix - begin, 2 * args.half_size);
  if (count <= args.half_size || own >= count || team >= args.teams) count = 0;
  poles = max(count, SINGULAR) - SINGULAR;
  // Idle teams take part in the reductions, and may load what they then ignore.
  if (team >= args.teams) {
    first = 0;
    own = 2 * args.half_size - 1;
  }

  if (args.pass == POLES) sort_poles();
  if (args.pass == ROOTS) find_root();
  if (args.pass == WEIGHTS) correct_weight();
  if (args.pass == VECTORS) write_vectors(team < args.teams && own < args.width);
}
