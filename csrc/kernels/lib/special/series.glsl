// What the special functions share. All are written for a floating-point T.
#ifndef SERIES_GLSL
#define SERIES_GLSL

#include "lib/math.glsl"

#if CommonType == FLOAT64
#define FOR_T(single, twice) twice
#else
#define FOR_T(single, twice) single
#endif

// Declares `T name(T t)`, the sum of a Chebyshev series on [-1, 1], by Clenshaw's recurrence.
// `name##_terms` holds the coefficients, of which float32 needs only the first `single_count`.
#define CHEBYSHEV_SERIES(name, single_count)                                          \
  T name(T t) {                                                                       \
    T sum = 0, previous = 0;                                                          \
    UNROLL for (int k = FOR_T(single_count, name##_terms.length()) - 1; k > 0; --k) { \
      const T next = 2 * t * sum + (name##_terms[k] - previous);                      \
      previous = sum;                                                                 \
      sum = next;                                                                     \
    }                                                                                 \
    return t * sum + (name##_terms[0] - previous);                                    \
  }

#endif
