// Turns the bits of an element into a key: an unsigned number that orders as the sort should. `Key` is uint or
// uint64_t.

struct Ordering {
  uint64_t sign_bit;  // Zero for an unsigned dtype.
  uint64_t infinity;  // Zero for an integer dtype.
  uint64_t flip;      // All ones to descend, and otherwise zero.
};

Key key_of(Key bits, Ordering ordering) {
  const Key sign_bit = Key(ordering.sign_bit);
  const Key magnitude = bits & ~sign_bit;
  Key key = bits ^ sign_bit;
  if (ordering.infinity != 0) {
    if (bits != magnitude) key = sign_bit - magnitude;
    if (magnitude > Key(ordering.infinity)) key = sign_bit * 2 - 1;
  }
  return key ^ Key(ordering.flip);
}
