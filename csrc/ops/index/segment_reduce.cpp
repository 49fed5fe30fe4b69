// Reductions of consecutive runs of rows: a scatter whose places are sorted already.
#include <ATen/OpMathType.h>
#include <ATen/native/ReductionType.h>
#include <ATen/ops/arange.h>
#include <ATen/ops/constant_pad_nd.h>
#include <ATen/ops/full.h>
#include <ATen/ops/where.h>

#include <cmath>

#include "backend/tensor.h"
#include "kernels/index/search.h"
#include "kernels/index/segments.h"
#include "kernels/launch/assertion.h"
#include "kernels/launch/dtypes.h"
#include "kernels/reduce/rows.h"
#include "ops/support/indexing.h"
#include "ops/support/shapes.h"

namespace torch_vk::ops {
namespace {

using at::Tensor;
using at::native::ReductionType;
using kernels::Combine;
using kernels::Selection;
using enum kernels::Dtypes;
using kernels::check_dtype;
using kernels::Rows;
using Optional = const std::optional<Tensor>&;
using Initial = const std::optional<at::Scalar>&;

constexpr const char* kName = "segment_reduce";

bool given(Optional tensor) { return tensor && tensor->defined(); }

// Tensors are seen as [outer, elements or segments, inner].
class Segmentation {
 public:
  Segmentation(const Tensor& data, Optional lengths, Optional offsets, int64_t axis) {
    TORCH_CHECK(given(lengths) || given(offsets), kName, "(): Either lengths or offsets must be defined.");
    const Tensor& marks = given(offsets) ? *offsets : *lengths;
    check_same_device(kName, {&data, &marks});
    check_dtype(kName, data.scalar_type(), kFloats);
    check_index_dtype(kName, marks);
    axis = at::maybe_wrap_dim(axis, data.dim(), /*wrap_scalar=*/false);
    TORCH_CHECK(axis == marks.dim() - 1 && marks.sizes().slice(0, axis) == data.sizes().slice(0, axis), kName,
                "(): Expected axis to be the last dimension of lengths or offsets, and the others to be the data's, "
                "but got axis ",
                axis, " and shapes ", marks.sizes(), " and ", data.sizes());
    rows_ = Rows::along(data.sizes(), axis);
    offsets_ = marks.reshape({rows_.outer, marks.size(-1)}).to(at::kLong);
    if (!given(offsets)) offsets_ = at::constant_pad_nd(offsets_.cumsum(1), {1, 0});
    TORCH_CHECK(offsets_.size(1) > 0, kName, "(): there must be at least one offset");
    result_sizes_.assign(data.sizes().begin(), data.sizes().end());
    result_sizes_[axis] = count();

    // What lies before the first segment of a row, and after the last, gets a slot too.
    order_ = at::arange(rows_.outer * rows_.length, offsets_.options());
    slots_ = empty({rows_.outer, rows_.length}, offsets_.options());
    if (rows_.outer > 0) {
      kernels::search(kernels::Search::right, offsets_, order_.slice(0, 0, rows_.length).expand_as(slots_), slots_);
    }
    if (rows_.outer > 1) slots_.add_(at::arange(rows_.outer, slots_.options()).unsqueeze(1), count() + 2);
    slots_ = slots_.flatten();
  }

  // Without waiting. Whatever the offsets are, no kernel leaves its tensors.
  void check(bool covers_all) const {
    const Tensor last = offsets_.slice(1, -1);
    const Tensor ends_well = covers_all ? last.eq(rows_.length) : last.le(rows_.length);
    kernels::assert_async(
        at::constant_pad_nd(offsets_, {1, 0}).diff().ge(0).logical_and_(ends_well).all(),
        "segment_reduce: lengths must not be negative and must sum to the data's size along the axis; "
        "offsets must not fall or leave the data");
  }

  c10::IntArrayRef result_sizes() const { return result_sizes_; }
  Tensor elements(const Tensor& data) const { return data.reshape({rows_.outer, rows_.length, rows_.inner}); }
  Tensor segments(const Tensor& result) const { return result.reshape({rows_.outer, count(), rows_.inner}); }
  Tensor lengths() const { return offsets_.diff().unsqueeze(2); }

  // A mean leaves `initial` out, unless the segment is empty.
  Tensor reduce(const Tensor& elements, Combine combine, const at::Scalar& initial) const {
    const Tensor table = at::full({rows_.outer, count() + 2, rows_.inner}, initial, elements.options());
    if (elements.numel() > 0) {
      const std::array<int64_t, 2> shape{slots_.numel(), 1};
      const Tensor places = rows_.inner == 1 ? slots_ : slots_.mul(rows_.inner);
      kernels::combine_segments(Selection::slices(kName, table.flatten(0, 1), 0, slots_), {shape, places, order_},
                                elements.flatten(0, 1), combine, /*include_self=*/combine != Combine::mean);
    }
    return table.slice(1, 1, -1).clone(at::MemoryFormat::Contiguous);
  }

  // Gives each element its segment's value, or zero if it has none.
  Tensor spread(const Tensor& segments) const {
    const Tensor table = at::constant_pad_nd(segments, {0, 0, 1, 1});
    return elements(kernels::gather(Selection::slices(kName, table.flatten(0, 1), 0, slots_)));
  }

 private:
  int64_t count() const { return offsets_.size(1) - 1; }

  Rows rows_;
  at::DimVector result_sizes_;
  Tensor offsets_;
  Tensor order_;
  Tensor slots_;
};

Tensor reduce(const Segmentation& segmentation, const Tensor& x, ReductionType type, Initial initial) {
  if (type == ReductionType::MAX) return segmentation.reduce(x, Combine::maximum, initial.value_or(-HUGE_VAL));
  if (type == ReductionType::MIN) return segmentation.reduce(x, Combine::minimum, initial.value_or(HUGE_VAL));
  if (type == ReductionType::SUM) return segmentation.reduce(x, Combine::sum, initial.value_or(0));
  if (type == ReductionType::PROD) return segmentation.reduce(x, Combine::product, initial.value_or(1));
  if (!initial) return segmentation.reduce(x, Combine::mean, NAN);
  const Tensor wide = x.to(at::toOpMathType(x.scalar_type()));
  return segmentation.reduce(wide, Combine::sum, *initial)
      .div_(segmentation.lengths().clamp_min(1))
      .to(x.scalar_type());
}

Tensor segment_reduce(const Tensor& data, std::string_view reduction, Optional lengths, Optional indices,
                      Optional offsets, int64_t axis, bool unsafe, Initial initial) {
  TORCH_CHECK(!given(indices), kName, "(): indices based reduction is not supported yet.");
  const ReductionType type = at::native::get_reduction_enum(reduction);
  const Segmentation segmentation(data, lengths, offsets, axis);
  segmentation.check(/*covers_all=*/!unsafe && !given(offsets));
  return reduce(segmentation, segmentation.elements(data), type, initial).view(segmentation.result_sizes());
}

// Ties share the gradient, but as on the CPU and CUDA only a positive one.
Tensor extremum_gradient(const Segmentation& segmentation, const Tensor& x, const Tensor& result, const Tensor& grad) {
  const Tensor wins = x.eq(segmentation.spread(result)).logical_or_(x.isnan());
  const Tensor ties = segmentation.reduce(wins.to(at::toOpMathType(x.scalar_type())), Combine::sum, 0);
  const Tensor shares = at::where(grad.gt(0), grad.div(ties.clamp_min_(1)).to(x.scalar_type()), grad);
  return segmentation.spread(shares).where(wins, 0);
}

// The product of the other elements is a quotient, except at a zero or a NaN.
Tensor product_gradient(const Segmentation& segmentation, const Tensor& data, const Tensor& grad, Initial initial) {
  const Tensor x = data.to(at::toOpMathType(data.scalar_type()));
  const Tensor zero = x.eq(0), nan = x.isnan();
  const auto in_another = [&](const Tensor& flags) {
    return segmentation.spread(segmentation.reduce(flags.to(x.scalar_type()), Combine::sum, 0)).gt(flags);
  };
  const Tensor factors = x.masked_fill(zero.logical_or(nan), 1);
  const Tensor product = segmentation.reduce(factors, Combine::product, initial.value_or(1));
  const Tensor others = segmentation.spread(product.mul_(grad)).div_(factors);
  return others.mul_(in_another(zero).logical_not_()).masked_fill_(in_another(nan), NAN).to(data.scalar_type());
}

Tensor segment_reduce_backward(const Tensor& grad_output, const Tensor& output, const Tensor& data,
                               std::string_view reduction, Optional lengths, Optional offsets, int64_t axis,
                               Initial initial) {
  const ReductionType type = at::native::get_reduction_enum(reduction);
  const Segmentation segmentation(data, lengths, offsets, axis);
  check_operand(kName, "a gradient", grad_output, segmentation.result_sizes(), data.scalar_type());
  check_operand(kName, "an output", output, segmentation.result_sizes(), data.scalar_type());
  const Tensor grad = segmentation.segments(grad_output), x = segmentation.elements(data);
  const Tensor gradient = type == ReductionType::SUM    ? segmentation.spread(grad)
                          : type == ReductionType::MEAN ? segmentation.spread(grad.div(segmentation.lengths()))
                          : type == ReductionType::PROD
                              ? product_gradient(segmentation, x, grad, initial)
                              : extremum_gradient(segmentation, x, segmentation.segments(output), grad);
  return gradient.reshape(data.sizes());
}

}  // namespace

TORCH_LIBRARY_IMPL(aten, PrivateUse1, m) {
  m.impl("segment_reduce", segment_reduce);
  m.impl("_segment_reduce_backward", segment_reduce_backward);
}

}  // namespace torch_vk::ops
