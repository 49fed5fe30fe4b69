// A signed byte for each value. The operator leaves the scale of a row to the epilogue, so the values are exact in
// every floating-point dtype.
#include "product/format.glsl"

struct Packed {
  uvec4 codes;
};

Packed load_packed(PackedWeight weight, uint row, uint column) {
  return Packed(load_codes(weight, row, column, PACKED_WIDTH));
}

SumValue decode(Packed bits, uint j) { return SumValue(bitfieldExtract(int(bits.codes[j / 4]), int(j % 4 * 8), 8)); }
