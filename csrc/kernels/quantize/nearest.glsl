// Finds the entry of a table that is nearest to a value, rounding as bitsandbytes does on the CPU.
// A kernel first defines LEVELS, the length of its tables, and TABLES, their count.
#include "lib/group.glsl"
#include "lib/math.glsl"

DEFINE_GROUP_REDUCE(largest, float, maximum)

// Halfway between the neighbours of each sorted table.
shared float boundaries[TABLES][LEVELS - 1];

// A barrier must follow.
void load_boundaries(const uint table, Table sorted) {
  for (uint i = thread_id(); i < LEVELS - 1; i += THREADS)
    boundaries[table][i] = (load(sorted, i) + load(sorted, i + 1)) * 0.5;
}

// A tie goes down, and NaN to the last entry.
uint nearest(const uint table, float x) {
  uint index = 0;
  UNROLL for (uint step = LEVELS / 2; step > 0; step /= 2)
    index += x <= boundaries[table][index + step - 1] ? 0 : step;
  return index;
}

// What brings a block within [-1, 1]. It is finite, so a zero stays one.
float factor_of(float absmax) { return reciprocal(maximum(absmax, 1.2e-38)); }

// For 8-bit codes the CPU looks its answer up among 65,536 points from -1 to 1, and gives a block of zeros code 0.
uint byte_code(const uint table, float x, float absmax, float factor) {
  precise const float point = floor((x * factor + 1) * 32767.5 + 0.5);
  precise const float value = div(2 * point, 65535.0) - 1;
  return absmax == 0 ? 0 : nearest(table, value);
}
