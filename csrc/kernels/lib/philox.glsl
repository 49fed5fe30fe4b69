// Philox 4x32-10 (Salmon, Moraes, Dror and Shaw, 2011): random bits as a function of a seed and a counter.
// A variant that draws has the parameter that `RandomSource::define` gives; see philox.h.
#ifndef PHILOX_GLSL
#define PHILOX_GLSL

struct Philox {
  uint64_t seed;
  uint64_t offset;
};

// A kernel passes its argument through this once, before it draws.
Philox resolve(Philox source) {
#if STORED_PHILOX
  return Philox(packUint2x32(load_bits(source.seed, 8).xy),
                packUint2x32(load_bits(source.seed + 8, 8).xy) + source.offset);
#else
  return source;
#endif
}

// Stores a resolved source, for a later kernel to draw the same numbers.
void save(Philox source, uint64_t address) {
  store_bits(address, 16, uvec4(unpackUint2x32(source.seed), unpackUint2x32(source.offset)));
}

// One block of the sequence.
uvec4 random_bits(Philox source, uint64_t block) {
  uvec2 key = unpackUint2x32(source.seed);
  uvec4 counter = uvec4(unpackUint2x32(block), unpackUint2x32(source.offset));
  UNROLL for (uint i = 0; i < 10; ++i) {
    uvec2 high, low;
    umulExtended(counter.xz, uvec2(0xd2511f53u, 0xcd9e8d57u), high, low);
    counter = uvec4(high.y ^ counter.y ^ key.x, low.y, high.x ^ counter.w ^ key.y, low.x);
    key += uvec2(0x9e3779b9u, 0xbb67ae85u);
  }
  return counter;
}

// Uniform, and strictly between zero and one. Small values keep all the bits that they were drawn with.
float unit_interval(uint bits) { return min((float(bits) + 0.5) * (1.0 / 4294967296.0), 1 - 1.0 / 16777216.0); }
#if USES_FLOAT64
double unit_interval(uint64_t bits) { return (double(bits >> 12) + 0.5lf) * (1.0lf / 4503599627370496.0lf); }
#endif

// Uniform below `range`, where zero stands for 2^64: the high half of the product, which needs no division.
uint64_t below(uint64_t bits, uint64_t range) {
  const uint64_t low = 0xfffffffful;
  const uint64_t middle = (bits >> 32) * (range & low) + ((bits & low) * (range & low) >> 32);
  const uint64_t carry = (bits & low) * (range >> 32) + (middle & low);
  return range == 0 ? bits : (bits >> 32) * (range >> 32) + (middle >> 32) + (carry >> 32);
}

#endif
