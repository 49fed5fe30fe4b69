// Reduces each row of a tensor, then maps the row's elements with what it found, in one dispatch.
#pragma once

#include <ATen/core/Tensor.h>

#include "kernels/kernel.h"
#include "kernels/rows.h"

namespace torch_vk {

// Floating tensors of any strides. Those that the operator does not use stay undefined.
struct RowwiseCall {
  Rows rows;
  at::Tensor x, y;  // The inputs, of one shape.
  at::Tensor out;
  at::Tensor weight, bias;  // One element for each column.
  // One element for each row, contiguous, in the dtype to compute in. Read if there is a `y`, and else written.
  at::Tensor mean, rstd;
  double eps = 0;
};

class Rowwise {
 public:
  // `file` defines what rowwise.glsl asks for, and sees `mode` as a macro that is defined.
  // Only if the reduction needs `y` is it worth holding in registers.
  Rowwise(const std::string& name, const std::string& file, const std::string& mode, bool reduces_y = false);

  void operator()(RowwiseCall call) const;

 private:
  void launch(const RowwiseCall& call) const;

  Kernel kernel_;
  bool reduces_y_;
};

}  // namespace torch_vk
