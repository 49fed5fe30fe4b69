// Operators that look numbers up in a sequence.
#include "kernels/index/search.h"

#include <ATen/native/BucketizationUtils.h>
#include <ATen/ops/arange.h>
#include <ATen/ops/isin_native.h>
#include <ATen/ops/result_type.h>

#include "backend/tensor.h"
#include "kernels/launch/assertion.h"
#include "ops/support/indexing.h"

namespace torch_vk::ops {
namespace {

using at::Tensor;
using kernels::Search;
using Side = std::optional<std::string_view>;

// Up to here, trying every test element is quicker than sorting them first.
constexpr int64_t kFewTestElements = 64;

Tensor as_tensor(const Tensor& numbers, const Tensor& /*sequence*/, c10::ScalarType dtype) { return numbers.to(dtype); }
Tensor as_tensor(const at::Scalar& number, const Tensor& sequence, c10::ScalarType dtype) {
  return empty({}, sequence.options().dtype(dtype)).fill_(number);
}

template <class Numbers>
Tensor& searchsorted_out(const Tensor& sequence, const Numbers& self, bool out_int32, bool right, Side side,
                         const std::optional<Tensor>& sorter, Tensor& out) {
  const c10::ScalarType dtype = at::result_type(sequence, self);
  const Tensor numbers = as_tensor(self, sequence, dtype);
  const Tensor order = sorter.value_or(Tensor());
  check_same_device("searchsorted", {&sequence, &numbers, &out});
  at::native::searchsorted_pre_check(sequence, numbers, out, out_int32, right, side, order);
  at::native::resize_output(out, numbers.sizes());
  kernels::search(right || side == "right" ? Search::right : Search::left,
                  (order.defined() ? sequence.gather(-1, order) : sequence).to(dtype), numbers, out);
  return out;
}

template <class Numbers>
Tensor searchsorted(const Tensor& sequence, const Numbers& self, bool out_int32, bool right, Side side,
                    const std::optional<Tensor>& sorter) {
  Tensor out = empty({0}, sequence.options().dtype(out_int32 ? at::kInt : at::kLong));
  return searchsorted_out(sequence, self, out_int32, right, side, sorter, out);
}

const Tensor& checked_boundaries(const Tensor& boundaries) {
  TORCH_CHECK(boundaries.dim() == 1, "bucketize: boundaries tensor must be 1 dimension, but got dim(", boundaries.dim(),
              ")");
  return boundaries;
}

template <class Numbers>
Tensor bucketize(const Numbers& self, const Tensor& boundaries, bool out_int32, bool right) {
  return searchsorted(checked_boundaries(boundaries), self, out_int32, right, {}, {});
}

Tensor& bucketize_out(const Tensor& self, const Tensor& boundaries, bool out_int32, bool right, Tensor& out) {
  return searchsorted_out(checked_boundaries(boundaries), self, out_int32, right, {}, {}, out);
}

void isin(const Tensor& elements, const Tensor& test_elements, bool /*assume_unique*/, bool invert, const Tensor& out) {
  const c10::ScalarType dtype = at::result_type(elements, test_elements);
  const Tensor tests = test_elements.reshape(-1).to(dtype);
  if (tests.numel() <= kFewTestElements) {
    kernels::search(Search::member, tests, elements.to(dtype), out);
  } else {
    kernels::search(Search::sorted_member, std::get<0>(tests.sort()), elements.to(dtype), out);
  }
  if (invert) out.logical_not_();
}

Tensor repeat_interleave(const Tensor& repeats, std::optional<int64_t> output_size) {
  TORCH_CHECK(repeats.dim() == 1, "repeat_interleave only accept 1D vector as repeat");
  check_index_dtype("repeat_interleave", repeats);
  if (repeats.numel() == 0) return empty({0}, repeats.options());
  const Tensor ends = repeats.cumsum(0);
  kernels::assert_async(repeats.min().ge(0), "repeat_interleave: repeats can not be negative");
  if (output_size)
    kernels::assert_async(ends[-1].eq(*output_size), "repeat_interleave: output_size is not the sum of repeats");
  const int64_t total = output_size ? *output_size : ends[-1].item<int64_t>();
  const Tensor sources = empty({total}, repeats.options());
  kernels::search(Search::right, ends, at::arange(total, ends.options()), sources);
  return sources;
}

}  // namespace

TORCH_LIBRARY_IMPL(aten, PrivateUse1, m) {
  m.impl("searchsorted.Tensor", searchsorted<Tensor>);
  m.impl("searchsorted.Tensor_out", searchsorted_out<Tensor>);
  m.impl("searchsorted.Scalar", searchsorted<at::Scalar>);
  m.impl("searchsorted.Scalar_out", searchsorted_out<at::Scalar>);
  m.impl("bucketize.Tensor", bucketize<Tensor>);
  m.impl("bucketize.Tensor_out", bucketize_out);
  m.impl("bucketize.Scalar", bucketize<at::Scalar>);
  structured<at::meta::structured_isin_Tensor_Tensor>(m, "isin.Tensor_Tensor", "isin.Tensor_Tensor_out", isin);
  structured<at::native::structured_isin_Tensor_Scalar_out>(m, "isin.Tensor_Scalar", "isin.Tensor_Scalar_out");
  structured<at::native::structured_isin_Scalar_Tensor_out>(m, "isin.Scalar_Tensor", "isin.Scalar_Tensor_out");
  m.impl("repeat_interleave.Tensor", repeat_interleave);
}

}  // namespace torch_vk::ops
