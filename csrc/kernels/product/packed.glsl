// How the engines read `b` when it is a packed weight, `args.b`: through its format's decoder, a run at a time.
// Runs lie along the weight's rows, which is along k unless the product takes the weight's transpose.
// With WHOLE_STEPS, no run starts past the inner dimension.
#define BitsOfB Packed
#define B_WIDTH PACKED_WIDTH

struct ValuesOfB {
  Run run;
  int count;  // How many lie within the inner dimension.
};

void prepare_b() {
#ifdef USES_TABLES
  load_tables(args.b);
  barrier();
#endif
}

// Past the weight's edge, its first row or column stands in. Along n, that only reaches outputs that are never written.
uvec2 row_and_column(uint n, uint k) {
  const uvec2 inside = uvec2(n < args.product.n ? n : 0, WHOLE_STEPS != 0 || k < args.product.k ? k : 0);
  return B_ALONG_K != 0 ? inside : inside.yx;
}

Packed load_b(uint n, uint k) { return load_packed(args.b, row_and_column(n, k).x, row_and_column(n, k).y); }

ValuesOfB trim_b(Packed bits, uint n, uint k) {
  return ValuesOfB(unpack_run(bits, row_and_column(n, k).y), int(args.product.k - k));
}

SumValue element_of_b(ValuesOfB b, uint j) {
  return RAGGED_ROWS != 0 && B_ALONG_K != 0 && int(j) >= b.count ? SumValue(0) : decode(b.run, j);
}

#if DataType == BFLOAT16
// Adding 2^16 times a number, and taking that away again, rounds it to nearest even in two instructions. A weight
// from 2^112 on overflows.
uint pack_pair(vec2 values) {
#ifndef EXACT_VALUES
  precise vec2 rounded = fma(values, vec2(-65536), values * 65537);
  values = rounded;
#endif
  return floatBitsToUint(values.x) >> 16 | floatBitsToUint(values.y) & 0xffff0000u;
}
#elif DataType == FLOAT16
#define pack_pair packHalf2x16
#endif

uvec4 vector_from_b(ValuesOfB b, uint first) {
  uvec4 vector = uvec4(0);
#if DataSize == 2
  UNROLL for (uint j = 0; j < 4; ++j)
    vector[j] = pack_pair(vec2(element_of_b(b, first + 2 * j), element_of_b(b, first + 2 * j + 1)));
#else
  UNROLL for (uint j = 0; j < VECTOR_WIDTH; ++j)
    pack(Data(0ul), vector, j, element_of_b(b, first + j));
#endif
  return WHOLE_STEPS != 0 || b.count > 0 ? vector : uvec4(0);
}
