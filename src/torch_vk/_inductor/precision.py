"""Saves a reduction of half values for the backward pass in float32, as the norms save their statistics."""

from typing import Any

import torch
from torch._inductor.fx_passes import joint_graph
from torch._inductor.pattern_matcher import CallFunctionVarArgs, Match, register_graph_pattern
from torch.utils.checkpoint import CheckpointPolicy

from torch_vk._inductor.operations import HALVES


def _rounds_a_reduction(match: Match) -> bool:
    """Whether the node is the last step in the decomposition of an operator such as `logsumexp` or `norm`."""
    meta = match.output_node().meta
    is_reduction = torch.Tag.reduction in getattr(meta.get("original_aten"), "tags", ())
    return is_reduction and meta["val"].device.type == "vk" and meta["val"].dtype in HALVES


def _round_again_in_backward(match: Match, *_: Any, **__: Any) -> None:
    match.output_node().meta.setdefault("recompute", CheckpointPolicy.MUST_RECOMPUTE)


def save_reductions_unrounded() -> None:
    """A `logsumexp` near 100, saved in bfloat16, would leave its gradient up to 28% off."""
    cast = CallFunctionVarArgs(torch.ops.prims.convert_element_type.default)
    register_graph_pattern(cast, _rounds_a_reduction, pass_dict=joint_graph.patterns)(_round_again_in_backward)
