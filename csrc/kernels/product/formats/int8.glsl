// A signed byte for each value.
#include "product/formats/scaled_bytes.glsl"

float value_of_byte(uvec4 words, uint j) { return float(decode_signed_byte(words, j, 1)); }
