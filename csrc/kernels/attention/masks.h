// Tells a pass of attention which tiles it can pass over. The other half is walk.glsl.
#pragma once

#include "kernels/attention/attention.h"
#include "kernels/launch/launch.h"

namespace torch_vk::kernels {

enum class RowsAre : uint8_t { queries, keys };

class TileMask {
 public:
  // Hides nothing.
  TileMask() = default;
  // Finds the part of a mask of numbers that hides nothing, if that pays for a dispatch. Libraries hand over causal
  // masks, sliding windows and padding in this form.
  TileMask(const Attention& inputs, RowsAre rows);

  // Sets MASK, and returns what a kernel gives to `first_tile`. `row_extras` is FlexAttention's.
  Address bind(Launch& launch, Variant& variant, Address row_extras = 0) const;

 private:
  enum class Kind : uint8_t { none, spans, sequences, blocks };

  Address bind_flex(Launch& launch, Variant& variant, Address row_extras) const;

  Kind kind_ = Kind::none;
  RowsAre rows_ = RowsAre::queries;
  at::Tensor table_;  // The spans or the sequences.
  const Flex* flex_ = nullptr;
};

}  // namespace torch_vk::kernels
