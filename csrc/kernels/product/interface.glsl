// What a kernel built on the tiled product includes first. It then declares its arguments, which open with an
// `Epilogue epilogue` and a `ProductArguments product`, defines the functions below, and includes product.glsl.
//
//   Vector vector_of_a(uint batch, uint m, uint k)   the elements from (m, k) on, along the axis that A_ALONG_K names
//   Vector vector_of_b(uint batch, uint n, uint k)   unless `b` is a packed weight; see format.glsl
//   Results finish_output(uint batch, uint m, uint n, SumValue sums[OUTPUT_WIDTH])   applies the epilogue
//   void store_output(uint batch, uint m, uint n, Results results)
//
// The last two are called once for each vector of whole sums, and always within bounds.
//
// A kernel that defines PLACES_TILES decides what each tile covers. It defines `first_k()`, `end_k()`, and
// `bool place_tile(inout uvec2 corner)`, which comes first, and returns false for a tile with nothing to do.

#define REGISTERS 0
#define COOPERATIVE 1
#define MATVEC 2
#define SUM_SPLITS 3

#if LARGE
#define Offset uint64_t
#else
#define Offset uint
#endif

struct ProductArguments {
  Sum partial_sums;
  uint batches, m, n, k;
  uint splits, k_per_split;
  uint threads_per_output;  // Of the matrix-vector engine.
};

struct Results {
  ResultValue at[OUTPUT_WIDTH];
};

// Up to VECTOR_WIDTH elements of an operand. Those past `count`, which may be negative or larger than VECTOR_WIDTH,
// read as zero.
struct Vector {
  Data first;
  uint step;
  int count;
};
