#include "kernels/index/selection.h"

#include "kernels/launch/launch.h"

namespace torch_vk::kernels {
namespace {

Selection along(const char* name, const at::Tensor& table, int64_t dim, at::Tensor positions, c10::IntArrayRef sizes,
                c10::IntArrayRef strides) {
  TORCH_CHECK_INDEX(table.size(dim) > 0 || positions.numel() == 0, name,
                    ": every index is out of bounds for dimension ", dim, " with size 0");
  return {.name = name,
          .origin = table.as_strided(sizes, strides),
          .indices = {{.positions = std::move(positions), .size = table.size(dim), .stride = table.stride(dim)}}};
}

}  // namespace

Selection Selection::slices(const char* name, const at::Tensor& table, int64_t dim, const at::Tensor& index) {
  if (table.dim() == 0) return slices(name, table.unsqueeze(0), 0, index);
  at::DimVector sizes(table.sizes());
  at::DimVector strides(table.strides());
  sizes.insert(sizes.erase(sizes.begin() + dim), index.sizes().begin(), index.sizes().end());
  strides.insert(strides.erase(strides.begin() + dim), index.dim(), 0);

  at::DimVector index_sizes(index.sizes());
  at::DimVector index_strides(index.strides());
  index_sizes.append(table.dim() - dim - 1, 1);
  index_strides.append(table.dim() - dim - 1, 0);
  return along(name, table, dim, index.as_strided(index_sizes, index_strides), sizes, strides);
}

Selection Selection::elements(const char* name, const at::Tensor& table, int64_t dim, const at::Tensor& index) {
  if (table.dim() == 0 || index.dim() == 0) return slices(name, table, 0, index);
  at::DimVector strides(table.strides());
  strides[dim] = 0;
  return along(name, table, dim, index, index.sizes(), strides);
}

size_t Selection::extent_bytes() const {
  int64_t span = element_span(origin);
  for (const Index& index : indices) span += (index.size - 1) * index.stride;
  return span * origin.itemsize();
}

}  // namespace torch_vk::kernels
