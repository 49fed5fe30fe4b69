// Transforms of up to eight values in registers. Every radix must be a constant, so that the loops unroll.

const uint MAX_RADIX = 8;

void butterfly(inout Pair a, inout Pair b) {
  const Pair difference = a - b;
  a += b;
  b = difference;
}

void butterfly(inout Pair a, inout Pair b, inout Pair c, inout Pair d) {
  const Pair even_sum = a + c, even_difference = a - c, odd_sum = b + d, odd_difference = over_i(b - d);
  a = even_sum + odd_sum;
  b = even_difference + odd_difference;
  c = even_sum - odd_sum;
  d = even_difference - odd_difference;
}

void butterfly_of_eight(inout Pair v[MAX_RADIX]) {
  butterfly(v[0], v[2], v[4], v[6]);
  butterfly(v[1], v[3], v[5], v[7]);
  v[3] = (over_i(v[3]) + v[3]) * RealValue(SQRT_HALF);
  v[5] = over_i(v[5]);
  v[7] = (over_i(v[7]) - v[7]) * RealValue(SQRT_HALF);
  v = Pair[](v[0] + v[1], v[2] + v[3], v[4] + v[5], v[6] + v[7], v[0] - v[1], v[2] - v[3], v[4] - v[5], v[6] - v[7]);
}

// exp(2 pi i k / prime), for k that is no multiple of the prime.
Pair prime_root(const uint prime, const uint k) {
  const Pair roots[] = {
      Pair(-0.5LF, 0.86602540378443864676LF),                     // 1/3
      Pair(0.30901699437494742410LF, 0.95105651629515357212LF),   // 1/5
      Pair(-0.80901699437494742410LF, 0.58778525229247312917LF),  // 2/5
      Pair(0.62348980185873353053LF, 0.78183148246802980871LF),   // 1/7
      Pair(-0.22252093395631440429LF, 0.97492791218182360702LF),  // 2/7
      Pair(-0.90096886790241912624LF, 0.43388373911755812048LF),  // 3/7
  };
  const uint first = prime == 3 ? 0 : prime == 5 ? 1 : 3;
  const uint rest = k % prime;
  const Pair z = roots[first + min(rest, prime - rest) - 1];
  return 2 * rest < prime ? z : conj(z);
}

// Elements j and prime - j meet conjugate roots, so only their sum and difference are multiplied.
void prime_butterfly(inout Pair v[MAX_RADIX], const uint prime) {
  Pair folded[MAX_RADIX] = v;
  UNROLL for (uint j = 1; j <= prime / 2; ++j) {
    butterfly(folded[j], folded[prime - j]);
    v[0] += folded[j];
  }
  UNROLL for (uint k = 1; k <= prime / 2; ++k) {
    Pair even = folded[0], odd = Pair(0);
    UNROLL for (uint j = 1; j <= prime / 2; ++j) {
      even += folded[j] * prime_root(prime, j * k).x;
      odd += folded[prime - j] * prime_root(prime, j * k).y;
    }
    v[k] = even + over_i(odd);
    v[prime - k] = even - over_i(odd);
  }
}

void transform(inout Pair v[MAX_RADIX], const uint radix) {
  if (radix == 2) butterfly(v[0], v[1]);
  if (radix == 4) butterfly(v[0], v[1], v[2], v[3]);
  if (radix == 8) butterfly_of_eight(v);
  if (radix % 2 == 1) prime_butterfly(v, radix);
}

// Multiplies element j by root j * k. Each root is a product of at most three that were computed directly.
void twiddle(inout Pair v[MAX_RADIX], const uint radix, Circle circle, uint k) {
  Pair roots[MAX_RADIX];
  UNROLL for (uint j = 1; j < radix; ++j) {
    const uint low = j & -j;
    roots[j] = low == j ? root(circle, j * k) : times(roots[low], roots[j - low]);
    v[j] = times(v[j], roots[j]);
  }
}
