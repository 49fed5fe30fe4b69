// Looks each number up in the sequence of its row. A thread owns one number.
#include "lib/offset.glsl"

// MODE is one of:
#define LEFT 0
#define RIGHT 1
#define SORTED_MEMBER 2
#define MEMBER 3

struct Arguments {
  Data sequences;
  Data numbers;
  Result results;
  Offset count;
  Offset sequence_length;
  Divisor numbers_per_sequence;
};
KERNEL_ARGUMENTS(Arguments);

// The first two treat NaN as the CPU does. The third must step back from the NaNs that end a sorted sequence.
bool goes_after(DataValue number, DataValue item) {
  return MODE == LEFT ? !(item >= number) : MODE == RIGHT ? !(item > number) : item < number;
}

void main() {
  const Offset index = group_index() * THREADS + thread_id();
  if (index >= args.count) return;
  const DataValue number = load(args.numbers, index);
  const Data sequence =
      advance(args.sequences, uint64_t(quotient(index, args.numbers_per_sequence)) * args.sequence_length);

  Offset low = 0, high = args.sequence_length;
#if MODE == MEMBER
  while (low < high && !(load(sequence, low) == number)) ++low;
#else
  while (low < high) {
    const Offset middle = (low + high) / 2;
    if (goes_after(number, load(sequence, middle))) {
      low = middle + 1;
    } else {
      high = middle;
    }
  }
#endif

#if MODE == LEFT || MODE == RIGHT
  store(args.results, index, ResultValue(low));
#else
  store(args.results, index, int(low < args.sequence_length && load(sequence, low) == number));
#endif
}
