// One pass of a forward Fourier transform, by Stockham's algorithm, which needs no reordering. A signal is cut into
// lines of `radix` strided elements. A group loads several lines, transforms each in stages within a buffer of
// BUFFER elements, and stores them. With PAIRED, a line is a whole real signal, two elements to a number.
// LARGEST_PRIME bounds the stages that have no butterfly, and is zero if there is none.
#include "fft/roots.glsl"
#include "lib/layout.glsl"
// After the roots.
#include "fft/butterflies.glsl"

#define CONJUGATE 1
#define HAS_FACTORS 2
#define ACROSS_LINES 4
#define HALVED 8
#define input_has(flag) ((args.flags & flag) != 0)
#define output_has(flag) ((args.flags >> 4 & flag) != 0)

DEFINE_LAYOUT(Batch, BATCH_RANK, 2)

struct Side {
  uint64_t data, factors, stride;
  uint size, real_length;
  Divisor walk;  // How many lines, or elements of a line, consecutive threads take.
};

struct Arguments {
  Side source, target;
  ScalarBits scale;
  uint64_t stages;
  Batch batch;
  Divisor inner, lines_per_signal, done;
  uint flags, radix;
  uint line_count, lines_per_group, pitch;
};
KERNEL_ARGUMENTS(Arguments);

// Reads of a line's signal start at one offset and writes at another. `index` is its place among that signal's lines.
shared uint input_offsets[THREADS], output_offsets[THREADS], line_indices[THREADS];
shared Pair elements[BUFFER];

uint line_count;

uint slot(uint line, uint element) { return line * args.pitch + element + element / 16; }

void find_lines() {
  const uint first = group_id().x * args.lines_per_group;
  line_count = min(args.lines_per_group, args.line_count - first);
  if (thread_id() >= line_count) return;
  uint rest = first + thread_id();
  const uint inner = split(rest, args.inner);
  line_indices[thread_id()] = split(rest, args.lines_per_signal);
  uint offsets[2];
  locate(args.batch, rest * args.inner.value + inner, offsets);
  input_offsets[thread_id()] = offsets[0];
  output_offsets[thread_id()] = offsets[1];
}

// The line and the element of the group's access number `index`.
uvec2 walk(uint index, Divisor divisor, bool across_lines) {
  const uint fast = split(index, divisor);
  return across_lines ? uvec2(fast, index) : uvec2(index, fast);
}

Pair load_factor(uint64_t factors, uint n) {
  RealValue parts[2];
  load(Real(factors), 2 * uint64_t(n), parts);
  return Pair(parts[0], parts[1]);
}

// Where element n of a signal is stored, or the size for padding. The second half of a real signal's spectrum mirrors
// the first.
uint source_index(uint n) {
  const uint real_length = args.source.real_length;
  if (InputKind != KIND_COMPLEX || real_length == 0) return n;
  return n < real_length ? min(n, real_length - n) : args.source.size;
}

Pair fetch(uint line, uint n) {
  const uint index = source_index(n);
  if (index >= args.source.size) return Pair(0);
  const InputValue x = load(Input(args.source.data), input_offsets[line] + index * args.source.stride);
  return to_pair(x);
}

// Turns what was fetched into element n. This is apart so that a thread's loads are all in flight together.
Pair interpret(Pair z, uint n) {
#if InputKind == KIND_COMPLEX
  const uint real_length = args.source.real_length;
  if (real_length != 0 && (n == 0 || 2 * n == real_length)) z.y = 0;
  if (input_has(CONJUGATE) != (real_length != 0 && 2 * n > real_length)) z.y = -z.y;
#endif
  return z;
}

void load_lines() {
  const uint IN_FLIGHT = SHORT_UNROLLING != 0 ? 2 : 8;
  const uint count = args.lines_per_group * args.radix;
  const Circle turn = circle(args.radix * (PAIRED != 0 ? 2 : args.done.value));
  for (uint first = thread_id(); first < count; first += IN_FLIGHT * THREADS) {
    uvec2 places[IN_FLIGHT];
    Pair values[IN_FLIGHT], partners[IN_FLIGHT];
    UNROLL for (uint i = 0; i < IN_FLIGHT; ++i) {
      // A surplus access repeats another, which is cheaper than a branch around it.
      places[i] =
          min(walk(first + i * THREADS, args.source.walk, input_has(ACROSS_LINES)), uvec2(line_count, args.radix) - 1);
      const uint line = places[i].x, element = places[i].y;
#if !PAIRED
      values[i] = fetch(line, line_indices[line] + element * args.lines_per_signal.value);
#elif InputKind == KIND_COMPLEX
      values[i] = fetch(line, element);
      partners[i] = fetch(line, element + args.radix);
#else
      values[i] = Pair(fetch(line, 2 * element).x, fetch(line, 2 * element + 1).x);
#endif
    }
    UNROLL for (uint i = 0; i < IN_FLIGHT; ++i) {
      if (first + i * THREADS >= count) break;
      const uint line = places[i].x, element = places[i].y;
      Pair z = values[i];
#if !PAIRED
      uint index = line_indices[line];
      const uint n = index + element * args.lines_per_signal.value;
      z = interpret(z, n);
      if (input_has(HAS_FACTORS)) z = times(z, conj(load_factor(args.source.factors, n)));
      if (args.done.value > 1) z = times(z, root(turn, split(index, args.done) * element));
#elif InputKind == KIND_COMPLEX
      // The spectra of the signal's even and odd elements become the real and imaginary parts.
      Pair odd = interpret(partners[i], element + args.radix);
      z = interpret(z, element);
      butterfly(z, odd);
      z -= over_i(times(odd, root(turn, element)));
#endif
      elements[slot(line, element)] = z;
    }
  }
}

// `done` and `rest` are the products of the earlier and the later stages' radices. A group has at most MAX_RADIX
// elements for each thread, which wait in registers until all have been read.
void stage(const uint radix, uint done, uint rest, Circle turn) {
  const uint per_line = done * rest;
  Pair results[2 * MAX_RADIX];  // Flat, as NVIDIA's compiler would keep a larger array in memory.
  uvec2 targets[MAX_RADIX / 2];
  UNROLL for (uint i = 0; i < (MAX_RADIX + radix - 1) / radix; ++i) {
    const uint index = i * THREADS + thread_id(), line = index / per_line, j = index - line * per_line, k = j % done;
    targets[i] = uvec2(line, (j - k) * radix + k);
    if (line >= line_count) continue;
    Pair v[MAX_RADIX];
    UNROLL for (uint r = 0; r < radix; ++r)
      v[r] = elements[slot(line, j + r * per_line)];
    if (done > 1) twiddle(v, radix, turn, k * rest);
    transform(v, radix);
    UNROLL for (uint r = 0; r < radix; ++r)
      results[i * radix + r] = v[r];
  }
  barrier();
  UNROLL for (uint i = 0; i < (MAX_RADIX + radix - 1) / radix; ++i) {
    if (targets[i].x >= line_count) continue;
    UNROLL for (uint r = 0; r < radix; ++r)
      elements[slot(targets[i].x, targets[i].y + r * done)] = results[i * radix + r];
  }
}

#if LARGEST_PRIME
shared Pair prime_roots[LARGEST_PRIME];

// Twiddles in place, and replaces each pair of elements r and prime - r by their sum and difference.
void fold_stage(uint prime, uint done, uint rest, Circle turn) {
  const uint per_line = done * rest, columns = line_count * per_line;
  for (uint index = thread_id(); index < columns * (prime / 2); index += THREADS) {
    const uint r = index / columns + 1, line = index % columns / per_line, j = index % per_line, k = j % done;
    const uint low = slot(line, j + r * per_line), high = slot(line, j + (prime - r) * per_line);
    Pair a = elements[low], b = elements[high];
    if (done > 1) a = times(a, root(turn, r * k * rest)), b = times(b, root(turn, (prime - r) * k * rest));
    elements[low] = a + b;
    elements[high] = a - b;
  }
}

// As `prime_butterfly`, but a thread owns only the results q and prime - q.
void large_prime_stage(uint prime, uint done, uint rest, Circle turn) {
  const uint per_line = done * rest, results = prime / 2 + 1;
  for (uint r = thread_id(); r < prime; r += THREADS) prime_roots[r] = conj(root(turn, r * per_line));
  fold_stage(prime, done, rest, turn);
  barrier();
  const uint ROUNDS = MAX_RADIX / 2 + 1, columns = line_count * per_line;
  Pair evens[ROUNDS], odds[ROUNDS];
  UNROLL for (uint i = 0; i < ROUNDS; ++i) {
    const uint index = i * THREADS + thread_id(), q = index / columns, line = index % columns / per_line,
               j = index % per_line;
    evens[i] = elements[slot(line, j)], odds[i] = Pair(0);
    for (uint r = 1, power = 0; r < results && q < results; ++r) {
      power = min(power + q, power + q - prime);
      const Pair w = prime_roots[power];
      evens[i] += elements[slot(line, j + r * per_line)] * w.x;
      odds[i] += elements[slot(line, j + (prime - r) * per_line)] * w.y;
    }
  }
  barrier();
  UNROLL for (uint i = 0; i < ROUNDS; ++i) {
    const uint index = i * THREADS + thread_id(), q = index / columns, line = index % columns / per_line,
               j = index % per_line;
    const uint first = j / done * done * prime + j % done;
    if (q < results) elements[slot(line, first + q * done)] = q == 0 ? evens[i] : evens[i] + over_i(odds[i]);
    if (q < results && q != 0) elements[slot(line, first + (prime - q) * done)] = evens[i] - over_i(odds[i]);
  }
}
#endif

void transform_lines() {
  const Circle turn = circle(args.radix);
  uint done = 1, rest = args.radix;
  for (uint64_t stages = args.stages; stages != 0; stages >>= 8) {
    const uint radix = uint(stages) & 255;
#if LARGEST_PRIME
    if (radix > MAX_RADIX) large_prime_stage(radix, done, rest /= radix, turn);
#endif
#define STAGE(RADIX) \
  if (radix == RADIX) stage(RADIX, done, rest /= RADIX, turn);
    STAGE(8) STAGE(4) STAGE(2) STAGE(3) STAGE(5) STAGE(7) done *= radix;
    barrier();
  }
}

void store_lines() {
  const uint line_size = PAIRED != 0 ? args.target.size : args.radix;
  const Circle turn = circle(2 * args.radix);
  for (uint index = thread_id(); index < args.lines_per_group * line_size; index += THREADS) {
    const uvec2 place = walk(index, args.target.walk, output_has(ACROSS_LINES));
    const uint line = place.x, element = place.y;
    if (line >= line_count) continue;
    uint n = element;
#if !PAIRED
    uint block = line_indices[line];
    const uint k = split(block, args.done);
    n = k + (block * args.radix + element) * args.done.value;
    Pair z = elements[slot(line, element)];
    // The second half of this line is, conjugated, the first half of a line that was left out.
    if (input_has(HALVED) && n >= args.target.size && k != 0 && 2 * k != args.done.value) {
      n = args.target.real_length - n;
      z = conj(z);
    }
    if (n >= args.target.size) continue;
    if (output_has(HAS_FACTORS)) z = times(z, load_factor(args.target.factors, n));
#elif OutputKind == KIND_COMPLEX
    // Separates the spectra of the signal's even and odd elements, and joins them.
    Pair z = elements[slot(line, n == args.radix ? 0 : n)];
    Pair odd = conj(elements[slot(line, n == 0 ? 0 : args.radix - n)]);
    butterfly(z, odd);
    z = (z + over_i(times(odd, root(turn, n)))) * 0.5;
#else
    Pair z = elements[slot(line, n / 2)];
    if (n % 2 == 1) z.x = z.y;
#endif
    z *= scalar(Real, args.scale);
    if (output_has(CONJUGATE)) z.y = -z.y;
    // Exactly real, so that rounding cannot flip an angle between pi and -pi.
    if (args.target.real_length != 0 && (n == 0 || 2 * n == args.target.real_length)) z.y = 0;
    store(Output(args.target.data), output_offsets[line] + n * args.target.stride, convert(Output, to_complex(z)));
  }
}

void main() {
  find_lines();
  barrier();
  load_lines();
  barrier();
  transform_lines();
  store_lines();
}
