// Multiplies bfloat16 on float16 matrices, and loses nothing by it.
//
// Float16 has more digits than bfloat16, but only 30 exponents. So each step scales an operand's tile by the power of
// two that brings its largest element to the top of that window, and scales the step's sums back in float32.
// Elements below the window are taken as zero, and get a window of their own in a further pass. Few tiles need one.

const uint WINDOW = 30;
const uint NOT_FINITE = 255;  // The exponent's field in an infinity or a NaN.
const uint SUBGROUPS = THREADS / SUBGROUP_SIZE;

uvec4 fetched_a[A_VECTORS], fetched_b[B_VECTORS];
MatrixSum totals[ROWS][COLUMNS];
shared uvec4 subgroup_extremes[SUBGROUPS];

// Keeps the largest magnitude, and the negated smallest. Negated without a sign, a zero stays below all others.
void include_extremes(inout uvec2 extremes, uvec4 bits) {
  UNROLL for (uint j = 0; j < VECTOR_WIDTH; ++j) {
    const uint magnitude = bitfieldExtract(bits[j / 2], int(j % 2) * 16, 15);
    extremes = max(extremes, uvec2(magnitude, -magnitude));
  }
}

// The exponents that one operand's tile needs.
struct Windows {
  uint top;  // Of the first window. Each further one lies just below the last.
  uint count;
  bool finite;
};

Windows windows_for(uvec2 extremes) {
  // A window that reaches down to exponent one maps denormal numbers to float16's own.
  const uint largest = extremes.x >> 7, top = clamp(largest, WINDOW, NOT_FINITE - 1);
  const uint bottom = extremes.y == 0 ? top : clamp(-extremes.y >> 7, 1, top);
  return Windows(top, (top - bottom) / WINDOW + 1, largest != NOT_FINITE);
}

// Moves the fetched vectors to `fetched_a` and `fetched_b`. Its barrier also frees the tiles in shared memory.
void survey(uvec2 corner, uint k, out Windows a, out Windows b) {
  uvec2 of_a = uvec2(0), of_b = uvec2(0);
  FOR_EACH_OF_A(include_extremes(of_a, fetched_a[i] = trim_a(next_a[i], corner.x + position.x, k + position.y)));
  FOR_EACH_OF_B(include_extremes(
      of_b, fetched_b[i] = vector_from_b(trim_b(next_b[i], corner.y + position.x, k + position.y), 0)));
  uvec4 extremes = subgroupMax(uvec4(of_a, of_b));
  if (gl_SubgroupInvocationID == 0) subgroup_extremes[gl_SubgroupID] = extremes;
  barrier();
  UNROLL for (uint i = 0; i < SUBGROUPS; ++i)
    extremes = max(extremes, subgroup_extremes[i]);
  a = windows_for(extremes.xy), b = windows_for(extremes.zw);
}

float power_of_two(int exponent) { return intBitsToFloat(exponent + 127 << 23); }

// What the window below `top` is scaled by, as an exponent.
int shift_of(uint top) { return 127 + 15 - int(max(top, WINDOW)); }

// Which elements a pass takes: all; those in one window; or all, with the finite ones reduced to their signs.
const uint ALL = 0, IN_WINDOW = 1, SIGNS = 2;

uvec4 to_float16(uvec4 bits, uint top, uint taken) {
  UNROLL for (uint word = 0; word < 4; ++word) {
    vec2 pair = vec2(element_of(bits, 2 * word, 0), element_of(bits, 2 * word + 1, 0));
    const uvec2 exponents = bitfieldExtract(floatBitsToUint(pair), 23, 8);
    const bvec2 outside = greaterThan(top - exponents, uvec2(top > WINDOW ? WINDOW - 1 : top));
    const vec2 scaled = pair * power_of_two(shift_of(top));
    if (taken == SIGNS) {
      pair = mix(sign(pair), pair, equal(exponents, uvec2(NOT_FINITE)));
    } else {
      pair = taken == ALL ? scaled : mix(scaled, vec2(0), outside);
    }
    bits[word] = packFloat2x16(f16vec2(pair));
  }
  return bits;
}

void stage_pass(uvec2 tops, uint taken) {
  FOR_EACH_OF_A(stage_a(0, i, position, to_float16(fetched_a[i], tops.x, taken)));
  FOR_EACH_OF_B(stage_b(0, i, position, to_float16(fetched_b[i], tops.y, taken)));
}

// The power of two may lie outside float32's range while the scaled sums do not. It is then applied in two parts.
void add_pass(int exponent) {
  clear_sums();
  multiply(0);
  const int within = clamp(exponent, -126, 127);
  if (exponent != within) {
    UNROLL for (uint i = 0; i < ROWS * COLUMNS; ++i)
      sums[i / COLUMNS][i % COLUMNS] *= power_of_two(exponent - within);
  }
  UNROLL for (uint i = 0; i < ROWS * COLUMNS; ++i)
    totals[i / COLUMNS][i % COLUMNS] += sums[i / COLUMNS][i % COLUMNS] * power_of_two(within);
}

void sum_steps(uvec2 corner, uint k, uint end) {
  UNROLL for (uint i = 0; i < ROWS * COLUMNS; ++i)
    totals[i / COLUMNS][i % COLUMNS] = MatrixSum(0);
  fetch(corner, k);
  prepare_b();
  do {
    Windows a, b;
    survey(corner, k, a, b);
    // Each window of `a` meets each of `b`, and the two first ones meet last. An infinity must not meet an element
    // that a window has zeroed, so it has a pass with the signs alone, whose finite sums are scaled to nothing.
    const uint pairs = a.count * b.count, passes = pairs + uint(!a.finite || !b.finite);
    for (uint pass = passes - 1; pass > 0; --pass) {
      const uvec2 tops = uvec2(a.top, b.top) - WINDOW * uvec2(pass / b.count, pass % b.count);
      stage_pass(tops, pass == pairs ? SIGNS : IN_WINDOW);
      barrier();
      add_pass(pass == pairs ? -252 : -shift_of(tops.x) - shift_of(tops.y));
      barrier();
    }
    if (passes == 1) {
      stage_pass(uvec2(a.top, b.top), ALL);
    } else {
      stage_pass(uvec2(a.top, b.top), IN_WINDOW);
    }
    barrier();
    k += TILE_K;
    if (k < end) fetch(corner, k);
    add_pass(-shift_of(a.top) - shift_of(b.top));
  } while (k < end);
  sums = totals;
}
