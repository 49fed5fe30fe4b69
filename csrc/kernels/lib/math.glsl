// Mathematical functions with PyTorch's answers, for every value type.
#ifndef MATH_GLSL
#define MATH_GLSL

#endif
