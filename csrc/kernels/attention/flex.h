// FlexAttention: functions of the user's that change and hide scores, and lists of the blocks that are not hidden.
#pragma once

#include <ATen/core/Tensor.h>
#include <ATen/core/ivalue.h>

#include "kernels/launch/kernel.h"

namespace torch_vk::kernels {

// A mask's blocks must be multiples of this on both sides, so that some tiling divides them.
constexpr int64_t kSmallestMaskBlock = 64;

// Generated GLSL, as generated.glsl describes it, and the kernels that have been compiled with it. Own it through a
// shared_ptr: streams and graphs keep it for as long as their commands may run.
struct ScoreFunctions {
  ScoreFunctions(const std::string& source, std::vector<std::pair<std::string, c10::ScalarType>> pointer_types,
                 bool changes_scores);
  ~ScoreFunctions();

  std::vector<std::pair<std::string, c10::ScalarType>> pointer_types;
  bool changes_scores;
  Kernel forward, backward_query, backward_key;
};

// For each batch, head and block of rows: a count, and that many blocks of columns. Both are int32.
struct BlockLists {
  at::Tensor counts, blocks;
};

// `full` may be undefined.
struct BlockMask {
  BlockLists partial, full;
};

struct Flex {
  std::shared_ptr<const ScoreFunctions> functions;
  c10::ArrayRef<c10::IValue> captures;  // Tensors and integers.
  int64_t positions;                    // How far the functions count; see launch/custom.h.

  int64_t query_block, key_block;
  BlockMask by_queries, by_keys;  // Only the backward pass needs the second.
};

}  // namespace torch_vk::kernels
