// How the engines read `b` when it is a packed weight, `args.b`: through its format's decoder.
// The tiled engines stage one vector of Data at a time. The matrix-vector engine takes the format's full width.
#define BitsOfB Packed
#define B_WIDTH PACKED_WIDTH

// A row past the last repeats it, and only reaches outputs that are never written.
Packed load_b(uint n, uint k) { return load_packed(args.b, min(n, args.product.n - 1), k < args.product.k ? k : 0); }

Packed trim_b(Packed bits, uint n, uint k) { return bits; }

SumValue element_of_b(Packed bits, uint j) { return decode(bits, j); }

uvec4 decode_b(Packed bits, uint n, uint k) {
  uvec4 vector = uvec4(0);
  UNROLL for (uint j = 0; j < VECTOR_WIDTH; ++j)
    pack(Data(0ul), vector, j, decode(bits, j));
  return k < args.product.k ? vector : uvec4(0);
}
