// Random numbers for generated kernels. Each call of a compiled graph draws its seeds from the device's generator.
#ifndef FUSED_RANDOM_GLSL
#define FUSED_RANDOM_GLSL

#define STORED_PHILOX 0
#include "lib/math.glsl"
#include "lib/philox.glsl"

uvec4 random_block(int64_t seed, int64_t block) { return random_bits(Philox(uint64_t(seed), 0ul), uint64_t(block)); }

// Four neighbours share a block, which a thread then computes once.
float random_uniform(int64_t seed, int64_t block, int64_t word) {
  return unit_interval(random_block(seed, block)[uint(word)]);
}

// Box and Muller (1958).
float random_normal(int64_t seed, int64_t block, int64_t word) {
  const uvec4 bits = random_block(seed, block);
  const uvec2 pair = word < 2 ? bits.xy : bits.zw;
  float sine, cosine;
  sincospi(2 * unit_interval(pair.y), sine, cosine);
  return hardware_sqrt(-2 * log(unit_interval(pair.x))) * ((word & 1) == 0 ? sine : cosine);
}

int64_t random_integer(int64_t seed, int64_t block, int64_t low, int64_t high) {
  return low + int64_t(below(packUint2x32(random_block(seed, block).xy), uint64_t(high - low)));
}

#endif
