// Operators on the bits and the factors of integers.
#include <ATen/native/BinaryOps.h>
#include <ATen/ops/bitwise_and_meta.h>
#include <ATen/ops/bitwise_left_shift_meta.h>
#include <ATen/ops/bitwise_not_meta.h>
#include <ATen/ops/bitwise_or_meta.h>
#include <ATen/ops/bitwise_right_shift_meta.h>
#include <ATen/ops/bitwise_xor_meta.h>
#include <ATen/ops/gcd_meta.h>
#include <ATen/ops/lcm_meta.h>
#include <ATen/ops/lshift_native.h>
#include <ATen/ops/rshift_native.h>

#include "ops/support/pointwise.h"

namespace torch_vk::ops {
namespace {

using at::Scalar;
using at::Tensor;
using enum kernels::Dtypes;

template <class Other>
void shift_operators(torch::Library& m, const std::string& overload) {
  using Functional = Tensor (*)(const Tensor&, const Other&);
  using InPlace = Tensor& (*)(Tensor&, const Other&);
  m.impl(("__lshift__." + overload).c_str(), static_cast<Functional>(at::native::__lshift__));
  m.impl(("__rshift__." + overload).c_str(), static_cast<Functional>(at::native::__rshift__));
  m.impl(("__ilshift__." + overload).c_str(), static_cast<InPlace>(at::native::__ilshift__));
  m.impl(("__irshift__." + overload).c_str(), static_cast<InPlace>(at::native::__irshift__));
}

}  // namespace

TORCH_LIBRARY_IMPL(aten, PrivateUse1, m) {
  using namespace at::meta;
  unary<structured_bitwise_not>(m, "bitwise_not", "CommonType == BOOL ? x ^ T(1) : ~x", kIntegrals);
  binary<structured_bitwise_and_Tensor>(m, "bitwise_and.Tensor", "a & b", kIntegrals);
  binary<structured_bitwise_or_Tensor>(m, "bitwise_or.Tensor", "a | b", kIntegrals);
  binary<structured_bitwise_xor_Tensor>(m, "bitwise_xor.Tensor", "a ^ b", kIntegrals);

  // A shift by a negative count, or by the whole width, moves every bit out.
  binary<structured_bitwise_left_shift_Tensor>(m, "bitwise_left_shift.Tensor",
                                               "b >= 0 && b < CommonSize * 8 ? a << b : T(0)", kIntegers);
  binary<structured_bitwise_right_shift_Tensor>(m, "bitwise_right_shift.Tensor",
                                                "b >= 0 && b < CommonSize * 8 ? a >> b : -T(a < 0)", kIntegers);
  at::native::lshift_stub.set_privateuse1_dispatch_ptr(
      [](at::TensorIteratorBase& iter) { find_pointwise("bitwise_left_shift.Tensor")(iter); });
  at::native::rshift_stub.set_privateuse1_dispatch_ptr(
      [](at::TensorIteratorBase& iter) { find_pointwise("bitwise_right_shift.Tensor")(iter); });
  shift_operators<Tensor>(m, "Tensor");
  shift_operators<Scalar>(m, "Scalar");

  binary<structured_gcd>(m, "gcd", "gcd(a, b)", kIntegers);
  binary<structured_lcm>(m, "lcm", "abs(div(a, gcd(a, b)) * b)", kIntegers);
}

}  // namespace torch_vk::ops
