// The neighbour of a floating-point number in the common dtype. It works on bits, as a device may flush denormals.

#if CommonType == FLOAT64
#define Stored uint64_t
#define stored doubleBitsToUint64
#define loaded uint64BitsToDouble
#elif CommonType == FLOAT16
#define Stored uint
#define stored float16_bits
#define loaded(bits) unpackHalf2x16(bits).x
#else
#define Stored uint
#define stored(x) (floatBitsToUint(x) >> 32 - 8 * CommonSize)
#define loaded(bits) uintBitsToFloat((bits) << 32 - 8 * CommonSize)
#endif

T next_after(T from, T to) {
  if (isnan(from) || isnan(to)) return NAN;
  const Stored sign_bit = Stored(1) << 8 * CommonSize - 1;
  const Stored a = stored(from);
  const Stored b = stored(to);
  if (a == b || (a | b) == sign_bit) return to;
  if ((a & ~sign_bit) == 0) return loaded(b & sign_bit | 1);
  return loaded((a ^ b) < sign_bit && a < b ? a + 1 : a - 1);
}
