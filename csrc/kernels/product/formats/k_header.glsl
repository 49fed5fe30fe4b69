// The 16 bytes that open a block of 256 values in GGUF's Q4_K and Q5_K: a float16 unit for scales, one for minimums,
// and a scale and a minimum of six bits for each 32 values. A code q stands for q * scale - minimum.

// The first four scales are the low bits of word 1. The others have four bits in word 3, and two in the high bits of
// word 1. Minimums lie likewise in word 2, and in the other half of word 3's bytes.
vec2 scale_and_minimum(uvec4 header, uint column) {
  const uvec2 bytes = column % 256 < 128 ? header.yz & 0x3f3f3f3fu
                                         : uvec2(header.w, header.w >> 4) & 0x0f0f0f0fu | header.yz >> 2 & 0x30303030u;
  return unpackHalf2x16(header.x) * vec2(bytes >> column % 128 / 32 * 8 & 63u);
}
