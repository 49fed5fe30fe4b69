// A byte's exponent and fraction, one place lower in a float16, give 1/256 of its value. Seven bits of ones are NaN:
// adding one to those carries into the place that fills the float16's exponent.
#include "product/formats/scaled_bytes.glsl"

float value_of_byte(uvec4 words, uint j) {
  const uint pair = words[j / 4] << 8 - j % 2 * 8;
  const uint size = pair >> 1 & 0x3f803f80u;
  return unpackHalf2x16(pair & 0x80008000u | size | size + 0x00800080u & 0x40004000u)[j % 4 / 2] * 256;
}
