// Complex numbers as vectors, which shared memory moves in one access, and the roots of unity among them.
// The dtype Real gives the precision.
#include "lib/math.glsl"

#if RealType == FLOAT64
#define Pair dvec2
#define to_complex(z) Complex128((z).x, (z).y)
#else
#define Pair vec2
#define to_complex(z) Complex64((z).x, (z).y)
#endif
#define to_pair(z) Pair(real(z), imag(z))

Pair times(Pair a, Pair b) { return Pair(a.x * b.x - a.y * b.y, a.x * b.y + a.y * b.x); }
Pair conj(Pair z) { return Pair(z.x, -z.y); }
Pair over_i(Pair z) { return Pair(z.y, -z.x); }

// The roots of one order.
struct Circle {
  uint order;
  RealValue step;  // A quarter of the angle between neighbours.
};

Circle circle(uint order) { return Circle(order, div(RealValue(PI / 2), RealValue(order))); }

// exp(-2 pi i k / order), for k below the order. Whole quarter turns come off in integers, so the error does not grow
// with k, and no table has to be kept for each length.
Pair root(Circle circle, uint k) {
  const uint quadrant = uint(float(k) * float(circle.step * RealValue(8 / PI)) + 0.5);
  RealValue sine, cosine;
  reduced_sincos(RealValue(int(4 * k - quadrant * circle.order)) * circle.step, int(quadrant), sine, cosine);
  return Pair(cosine, -sine);
}
