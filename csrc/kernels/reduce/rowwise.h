// Reduces each row of a tensor, then maps the row's elements with what it found: in one dispatch, or for very
// long rows in two.
#pragma once

#include <ATen/core/Tensor.h>

#include "kernels/launch/kernel.h"
#include "kernels/reduce/rows.h"

namespace torch_vk::kernels {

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
  // Runs the call and, in the same pass over memory, fills those of the two sums over the rows that are defined.
  // Does nothing and returns false where the rows are too few, too long or misaligned for that.
  bool try_with_column_sums(const RowwiseCall& call, const at::Tensor& weight_sums, const at::Tensor& bias_sums) const;

 private:
  struct Plan;
  enum class Pass : uint8_t { only, reduces, maps };

  Plan make_plan(const RowwiseCall& call) const;
  void run(const RowwiseCall& call) const;
  void launch(const RowwiseCall& call, const Plan& plan, Pass pass = Pass::only) const;

  Kernel kernel_;
  bool reduces_y_;
};

}  // namespace torch_vk::kernels
