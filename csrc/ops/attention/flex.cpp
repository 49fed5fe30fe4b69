// How a compiled graph runs FlexAttention, as `torch.classes.torch_vk.FlexAttention`.
#include <torch/custom_class.h>
#include <torch/library.h>

#include "kernels/launch/launch.h"
#include "ops/attention/checks.h"
#include "ops/support/structured.h"

namespace torch_vk::ops {
namespace {

using at::Tensor;
using Numbers = std::vector<int64_t>;
using Tensors = std::vector<Tensor>;
// Those of a `BlockMask`: the counts and the blocks that are partial, and then the full ones. First come those for
// blocks of queries, and then those for blocks of keys.
using Lists = c10::List<std::optional<Tensor>>;

kernels::BlockLists checked_lists(const Tensor& query, const std::optional<Tensor>& counts,
                                  const std::optional<Tensor>& blocks) {
  if (!counts || !blocks) return {};
  check_same_device("flex_attention", {&query, &*counts, &*blocks});
  TORCH_CHECK(blocks->dim() == 4 && counts->sizes() == blocks->sizes().slice(0, 3) && counts->numel() > 0,
              "flex_attention: a BlockMask's counts of shape ", counts->sizes(), " do not fit its indices of shape ",
              blocks->sizes());
  return {counts->to(at::kInt).contiguous(), blocks->to(at::kInt).contiguous()};
}

kernels::BlockMask checked_mask(const Tensor& query, const Lists& lists, size_t first, int64_t row_blocks) {
  kernels::BlockMask mask{checked_lists(query, lists[first], lists[first + 1]),
                          checked_lists(query, lists[first + 2], lists[first + 3])};
  TORCH_CHECK(mask.partial.counts.defined() && mask.partial.counts.size(2) >= row_blocks,
              "flex_attention: the BlockMask lacks lists for some of the ", row_blocks, " blocks of the sequence");
  return mask;
}

class FlexAttention : public torch::CustomClassHolder {
 public:
  FlexAttention(const std::string& source, const std::vector<std::string>& type_names,
                const std::vector<c10::ScalarType>& dtypes, bool changes_scores) {
    std::vector<std::pair<std::string, c10::ScalarType>> pointer_types;
    pointer_types.reserve(dtypes.size());
    for (size_t index = 0; index < dtypes.size(); ++index)
      pointer_types.emplace_back(type_names.at(index), dtypes[index]);
    functions_ = std::make_shared<kernels::ScoreFunctions>(source, std::move(pointer_types), changes_scores);
  }

  // `operands` are the query, the key and the value. In the backward pass there follow the output, `logsumexp` and
  // their gradients. `sizes` are the mask's two block sizes, and `positions`.
  Tensors run(const Tensors& operands, double scale, const Lists& lists, const Numbers& sizes,
              const c10::IValue& captures) const {
    const bool backward = operands.size() == 7;
    TORCH_CHECK((backward || operands.size() == 3) && lists.size() == 8 && sizes.size() == 3,
                "FlexAttention: got the wrong number of arguments");
    const Tensor& query = operands[0];
    kernels::Attention inputs = checked_attention(query, operands[1], operands[2], {}, 0, false, scale);
    kernels::Flex flex{.functions = functions_,
                       .captures = captures.toTupleRef().elements().asArrayRef(),
                       .positions = sizes[2],
                       .query_block = sizes[0],
                       .key_block = sizes[1]};
    for (const int64_t block : {flex.query_block, flex.key_block}) {
      TORCH_CHECK(block > 0 && block % kernels::kSmallestMaskBlock == 0, "flex_attention: a block size of ", block,
                  " is no multiple of ", kernels::kSmallestMaskBlock);
    }
    flex.by_queries = checked_mask(query, lists, 0, kernels::ceil_div(query.size(2), flex.query_block));
    inputs.flex = &flex;
    if (!backward) {
      const kernels::AttentionResult result = kernels::attention(inputs);
      return {result.output, result.logsumexp, result.largest_scores};
    }
    flex.by_keys = checked_mask(query, lists, 4, kernels::ceil_div(inputs.key.size(2), flex.key_block));
    check_saved(inputs, operands[5], operands[3], operands[4]);
    const kernels::AttentionResult saved{
        .output = operands[3],
        .logsumexp = operands[4],
        .logsumexp_gradient = operands[6].to(at::kFloat).expand_as(operands[4]).contiguous()};
    const auto gradients = kernels::attention_backward(inputs, saved, operands[5], {true, true, true, false});
    return {gradients[0], gradients[1], gradients[2]};
  }

 private:
  std::shared_ptr<const kernels::ScoreFunctions> functions_;
};

}  // namespace

TORCH_LIBRARY_FRAGMENT(torch_vk, m) {
  m.class_<FlexAttention>("FlexAttention")
      .def(torch::init<std::string, std::vector<std::string>, std::vector<c10::ScalarType>, bool>())
      .def("run", &FlexAttention::run);
}

}  // namespace torch_vk::ops
