#include "kernels/sort/sort.h"

#include "backend/tensor.h"
#include "kernels/copy/copy.h"
#include "kernels/launch/offsets.h"
#include "kernels/sort/methods.h"

namespace torch_vk::kernels {
namespace {

// Merging takes a pass for each doubling of the length wanted, and a radix sort a few dispatches for each byte of an
// element. The two take the same time at these counts, times that many bytes.
constexpr int64_t kLongRow = 1 << 11;
constexpr int64_t kManyElements = 1 << 17;

uint64_t infinity_bits(c10::ScalarType dtype) {
  switch (dtype) {
    case at::kHalf:
      return 0x7c00;
    case at::kBFloat16:
      return 0x7f80;
    case at::kFloat:
      return 0x7f800000;
    case at::kDouble:
      return uint64_t{0x7ff} << 52;
    default:
      return 0;
  }
}

// Along the last dimension, through contiguous tensors where these are not.
void radix_sort_strided(const at::Tensor& source, Ordering ordering, const at::Tensor& values,
                        const at::Tensor& indices) {
  const auto packed = [&](const at::Tensor& result) {
    const bool fits = result.is_contiguous() && result.numel() == source.numel();
    return fits ? result : empty(source.sizes(), result.options());
  };
  const at::Tensor all_values = packed(values), all_indices = packed(indices);
  radix_sort(source.contiguous(), ordering, all_values, all_indices);
  if (!all_values.is_same(values)) copy(values, all_values.slice(-1, 0, values.size(-1)));
  if (!all_indices.is_same(indices)) copy(indices, all_indices.slice(-1, 0, indices.size(-1)));
}

}  // namespace

void sort(const at::Tensor& source, int64_t dim, bool descending, const at::Tensor& values, const at::Tensor& indices) {
  check_dtype("sort", source.scalar_type(), kReals);
  if (values.numel() == 0) return;
  if (source.dim() == 0) return sort(source.unsqueeze(0), 0, descending, values.unsqueeze(0), indices.unsqueeze(0));

  const int64_t size = source.element_size();
  const Ordering ordering{.sign_bit = source.is_signed() ? uint64_t{1} << (8 * size - 1) : 0,
                          .infinity = infinity_bits(source.scalar_type()),
                          .flip = descending ? ~uint64_t{0} : 0};
  const bool by_radix = values.size(dim) >= kLongRow * size && source.numel() >= kManyElements * size &&
                        source.size(dim) <= index_limit() && capabilities(source.device()).subgroup_size != 0;
  if (!by_radix) return merge_sort(source, dim, ordering, values, indices);
  radix_sort_strided(source.movedim(dim, -1), ordering, values.movedim(dim, -1), indices.movedim(dim, -1));
}

}  // namespace torch_vk::kernels
