// What the operators that gather, scatter, sort and search share.
#pragma once

#include <ATen/MemoryOverlap.h>
#include <ATen/TensorIterator.h>
#include <ATen/native/Resize.h>

#include "kernels/index/selection.h"
#include "ops/support/structured.h"

namespace torch_vk::ops {

// Checks the `out=` tensor of an operator that is not structured, and gives it its shape.
inline void prepare_out(const char* name, const at::Tensor& out, c10::IntArrayRef sizes, c10::ScalarType dtype,
                        std::initializer_list<const at::Tensor*> inputs) {
  TORCH_CHECK(out.scalar_type() == dtype, name, ": Expected out tensor to have scalar type ", dtype,
              " but got scalar type ", out.scalar_type());
  at::assert_no_internal_overlap(out);
  for (const at::Tensor* input : inputs) {
    check_same_device(name, {input, &out});
    at::assert_no_overlap(out, *input);
  }
  at::native::resize_output(out, sizes);
}

inline void check_index_dtype(const char* name, const at::Tensor& index) {
  TORCH_CHECK(index.scalar_type() == at::kLong || index.scalar_type() == at::kInt, name,
              "(): Expected dtype int32 or int64 for index, but got ", index.scalar_type());
}

// `index_select` and its kin keep the rank of `self`, whether their index is a vector or a number.
inline at::Tensor index_for(const at::Tensor& self, const at::Tensor& index) {
  if (self.dim() == 0) return index.numel() == 1 ? index.squeeze() : index;
  return index.dim() == 0 ? index.unsqueeze(0) : index;
}

// From the iterator that ATen builds for `x[indices]`, whose third and later operands are the indices.
inline kernels::Selection advanced_selection(const char* name, const at::TensorIteratorBase& iter, int table_operand,
                                             c10::IntArrayRef sizes, c10::IntArrayRef byte_strides) {
  kernels::Selection selection{.name = name, .origin = iter.tensor(table_operand), .wraps = true};
  for (size_t i = 0; i < sizes.size(); ++i) {
    selection.indices.push_back({.positions = iter.tensor(2 + i),
                                 .size = sizes[i],
                                 .stride = byte_strides[i] / iter.element_size(table_operand)});
  }
  return selection;
}

}  // namespace torch_vk::ops
