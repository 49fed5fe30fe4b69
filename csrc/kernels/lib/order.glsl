// The order of the values of the dtype parameter `Common`, as maxima and minima see it: NaN beats everything.
#ifndef ORDER_GLSL
#define ORDER_GLSL

#include "lib/math.glsl"

#if CommonKind == KIND_FLOAT
#define HIGHEST CommonValue(INFINITY)
#define LOWEST (-HIGHEST)
#elif CommonKind == KIND_SIGNED
#define HIGHEST CommonValue(~0ul >> (65 - 8 * CommonSize))
#define LOWEST (~HIGHEST)
#else
#define HIGHEST CommonValue(~0ul >> (64 - 8 * CommonSize))
#define LOWEST CommonValue(0)
#endif

// Both are strict, so of two equal values or two NaNs neither wins.
bool wins_max(CommonValue a, CommonValue b) { return !(a <= b) && b == b; }
bool wins_min(CommonValue a, CommonValue b) { return !(a >= b) && b == b; }

#endif
