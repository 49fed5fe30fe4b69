// Reduces a huge angle exactly, in integers (Payne and Hanek, 1983).

// 64 bits of the fraction 2 / pi, from bit `first` on. Bit 0 is worth one half.
uint64_t two_over_pi_bits(int first) {
  const uint64_t words[] = {
      0x0000000000000000ul, 0xa2f9836e4e441529ul, 0xfc2757d1f534ddc0ul, 0xdb6295993c439041ul,
#if USES_FLOAT64
      0xfe5163abdebbc561ul, 0xb7246e3a424dd2e0ul, 0x06492eea09d1921cul, 0xfe1deb1cb129a73eul, 0xe88235f52ebb4484ul,
      0xe99c7026b45f7e41ul, 0x3991d639835339f4ul, 0x9c845f8bbdf9283bul, 0x1ff897ffde05980ful, 0xef2f118b5a0a6d1ful,
      0x6d367ecf27cb09b7ul, 0x4f463f669e5fea2dul, 0x7527bac7ebe5f17bul, 0x3d0739f78a5292eaul, 0x6bfb5fb11f8d5d08ul,
      0x56033046fc7b6babul
#else
      0xfe5163abdebbc561ul, 0xb7246e3a424dd2e0ul
#endif
  };
  const int word = (first + 64) >> 6;
  const int shift = first & 63;
  return words[word] << shift | words[word + 1] >> 1 >> 63 - shift;
}

uint64_t high_product(uint64_t a, uint64_t b) {
  const uint64_t mask = 0xfffffffful;
  const uint64_t first = (a >> 32) * (b & mask) + ((a & mask) * (b & mask) >> 32);
  const uint64_t second = (a & mask) * (b >> 32) + (first & mask);
  return (a >> 32) * (b >> 32) + (first >> 32) + (second >> 32);
}

// The angle significand * 2^exponent in quarter turns, modulo four, as 2 whole and 126 fractional bits.
void quarter_turns(uint64_t significand, int exponent, out uint64_t high, out uint64_t low) {
  const uint64_t middle = two_over_pi_bits(exponent + 62);
  const uint64_t product = significand * middle;
  low = product + high_product(significand, two_over_pi_bits(exponent + 126));
  high = significand * two_over_pi_bits(exponent - 2) + high_product(significand, middle) + uint64_t(low < product);
}
