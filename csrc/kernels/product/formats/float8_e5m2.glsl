// A byte is the upper half of a float16.
#include "product/formats/scaled_bytes.glsl"

float value_of_byte(uvec4 words, uint j) {
  return unpackHalf2x16(words[j / 4] << 8 - j % 2 * 8 & 0xff00ff00u)[j % 4 / 2];
}
