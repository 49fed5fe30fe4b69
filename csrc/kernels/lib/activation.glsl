// Activations, and their slopes, for a floating-point T. The float32 forms have no branch.
#ifndef ACTIVATION_GLSL
#define ACTIVATION_GLSL

#include "lib/math.glsl"

T gelu(T x) { return x * normal_cdf(x); }
T gelu_slope(T x) { return normal_cdf(x) + x * T(0.3989422804014327LF) * exp2(x * x * T(-0.5 * LOG2_E)); }

// The approximation (1 + tanh(u)) / 2 is sigmoid(2u), where 2u = x (GELU_LINEAR + GELU_CUBIC x^2).
#define GELU_LINEAR 1.5957691216057308LF
#define GELU_CUBIC (0.044715LF * GELU_LINEAR)

T gelu_tanh_gate(T x) { return 1 / (1 + exp2(x * (T(-GELU_LINEAR * LOG2_E) + T(-GELU_CUBIC * LOG2_E) * (x * x)))); }
T gelu_tanh(T x) { return x * gelu_tanh_gate(x); }
T gelu_tanh_slope(T x) {
  const T gate = gelu_tanh_gate(x);
  return gate + x * gate * (1 - gate) * (T(GELU_LINEAR) + T(3 * GELU_CUBIC) * (x * x));
}

T silu_slope(T x) {
  const T gate = sigmoid(x);
  return gate * (1 + x * (1 - gate));
}

// tanh(softplus(x)), as a ratio in e^x. It is one long before that overflows.
T mish_gate(T x) {
  const T e = exp(x > 20 ? T(20) : x);
  return e * (e + 2) / (e * (e + 2) + 2);
}
T mish_slope(T x) {
  const T gate = mish_gate(x);
  return gate + x * sigmoid(x) * (x > 20 ? T(0) : 1 - gate * gate);
}

T softplus(T x) { return maximum(x, T(0)) + log1p(exp(-abs(x))); }

T log_sigmoid(T x) { return minimum(x, T(0)) - log1p(exp(-abs(x))); }

T logit(T p) { return log(div(p, 1 - p)); }

T hardsigmoid(T x) { return minimum(maximum(x + 3, T(0)), T(6)) * T(1 / 6.0LF); }

#endif
