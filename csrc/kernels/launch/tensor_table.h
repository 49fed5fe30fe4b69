// Lets one dispatch work on any number of tensors; the other half is lib/tensor_table.glsl.
#pragma once

#include <ATen/core/Tensor.h>

#include <vector>

#include "kernels/launch/launch.h"

namespace torch_vk::kernels {

// Whether element i of one's memory and element i of the other's have the same coordinates, with no gaps.
bool same_dense_layout(const at::TensorBase& a, const at::TensorBase& b);

// Parallel lists of tensors, such as parameters and their gradients. Each group of the grid owns a few chunks of
// the tensors at one position. A tensor with gaps, or laid out unlike the first list's, gets a dense stand-in.
class TensorTable {
 public:
  enum class Use : uint8_t {
    read,
    write,   // Allows reading too.
    number,  // Each tensor is one element, which is read.
  };

  struct List {
    const char* name;  // Of the shader's parameter for the list's dtype.
    at::TensorList tensors;
    Use use;
  };

  struct Argument {
    Address rows;
    uint32_t count;
    uint32_t group_elements;
  };

  // Declares every tensor to `launch`. Throws, naming `operator_name`, unless the lists have one length, which
  // is not zero, each has one dtype, and the tensors at each position have one shape.
  TensorTable(Launch& launch, std::string_view operator_name, c10::ArrayRef<List> lists);

  const Argument& argument() const { return argument_; }
  // The parameters of lib/tensor_table.glsl, and the dtype of each list.
  const Variant& variant() const { return variant_; }
  Grid grid() const { return {groups_}; }
  int64_t groups_of(const at::Tensor& tensor) const { return ceil_div(tensor.numel(), argument_.group_elements); }

  // Copies stand-ins back, after the dispatch.
  void finish() const;

 private:
  struct StandIn {
    at::Tensor dense;
    const at::Tensor* written;  // Null if the kernel only reads.
  };

  at::Tensor stand_in(const at::Tensor& tensor, const at::Tensor& model, Use use);

  Argument argument_{};
  Variant variant_;
  int64_t groups_ = 0;
  std::vector<StandIn> stand_ins_;
};

}  // namespace torch_vk::kernels
