// moments.glsl for a `State` that also has `magnified`, the second sum of squares.glsl.
#include "lib/squares.glsl"
#define MAGNIFIED_MOMENTS
#include "lib/moments.glsl"
