// Turns a thread's OUTPUT_WIDTH sums into results, by the `epilogue_function` that epilogue.cpp generates.
// The including kernel defines OUTPUT_AXES, opens its arguments with an `Epilogue`, and calls `apply_epilogue`.
// Operand i has the dtype Operandi. LAYOUTi has a bit for each axis along which it varies, and then these two:
#define IN_VECTORS 32
#define CONJUGATED 64

// Generated code may be long, and is not worth repeating for each row of a tile.
#ifdef FUSED_ARITHMETIC_GLSL
#define UNROLL_EPILOGUE
#else
#define UNROLL_EPILOGUE UNROLL
#endif

#if EPILOGUE_WIDE
#define EpilogueOffset uint64_t
#else
#define EpilogueOffset uint
#endif

// Where an element lies in the output, along the last dimension first.
struct Coordinates {
  uint at[OUTPUT_AXES];
};

#define VARIES(i, axis) (LAYOUT##i >> axis & 1)
#define DECLARE_OPERAND(i) \
  Operand##i operand##i;   \
  EpilogueOffset strides##i[max(VARIES(i, 0) + VARIES(i, 1) + VARIES(i, 2) + VARIES(i, 3) + VARIES(i, 4), 1)];
#define DECLARE_SCALAR(i) SumValue scalar##i;

struct Epilogue {
  FOR_EACH_OPERAND(DECLARE_OPERAND)
  FOR_EACH_SCALAR(DECLARE_SCALAR)
#if EPILOGUE_INPUTS == 0
  uint unused;
#endif
};

// The driver drops the coordinates that no operand needs, and merges the loads of one that repeats within the vector.
#define LOAD_OPERAND(i)                                                                                     \
  Operand##i##Value values##i[OUTPUT_WIDTH];                                                                \
  UNROLL for (uint j = 0; j < ((LAYOUT##i & IN_VECTORS) != 0 ? 1 : OUTPUT_WIDTH); ++j) {                    \
    EpilogueOffset offset = 0;                                                                              \
    uint next = 0;                                                                                          \
    UNROLL for (uint axis = 0; axis < OUTPUT_AXES; ++axis) {                                                \
      if (VARIES(i, axis) != 0) offset += EpilogueOffset(places[j].at[axis]) * epilogue.strides##i[next++]; \
    }                                                                                                       \
    if ((LAYOUT##i & IN_VECTORS) != 0) {                                                                    \
      load(epilogue.operand##i, offset, values##i);                                                         \
    } else {                                                                                                \
      values##i[j] = load(epilogue.operand##i, offset);                                                     \
    }                                                                                                       \
  }
#define PASS_OPERAND(i) , (LAYOUT##i & CONJUGATED) != 0 ? conj(values##i[j]) : values##i[j]
#define PASS_SCALAR(i) , epilogue.scalar##i

// Every place must lie inside the output.
void apply_epilogue(Epilogue epilogue, SumValue sums[OUTPUT_WIDTH], Coordinates places[OUTPUT_WIDTH],
                    out ResultValue results[OUTPUT_WIDTH]) {
  FOR_EACH_OPERAND(LOAD_OPERAND);
  UNROLL for (uint j = 0; j < OUTPUT_WIDTH; ++j) {
    results[j] = epilogue_function(sums[j] FOR_EACH_OPERAND(PASS_OPERAND) FOR_EACH_SCALAR(PASS_SCALAR));
  }
}
