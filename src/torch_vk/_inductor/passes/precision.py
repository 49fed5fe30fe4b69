"""Moves the rounding of half types, which fused kernels compute in float32, to where results depend on it."""

from typing import Any

import torch
from torch._inductor import ir, lowering
from torch._inductor.fx_passes import joint_graph
from torch._inductor.pattern_matcher import CallFunctionVarArgs, Match, register_graph_pattern
from torch._inductor.virtualized import ops
from torch._ops import OpOverload
from torch.fx import Graph
from torch.utils.checkpoint import CheckpointPolicy

from torch_vk._inductor.codegen.arithmetic import HALVES
from torch_vk._inductor.passes.nodes import lower_with, operators_on_vk

aten = torch.ops.aten
_COMPARISONS = {getattr(aten, name).Tensor for name in ("eq", "ne", "lt", "le", "gt", "ge")}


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


def _after_rounding(op: OpOverload, *operands: Any) -> Any:
    """Fusion keeps half types in float32, so a value that is computed again would not equal its stored self.

    The gradient of `amax` finds the maximum that way, and would divide by a count of zero. That of `minimum` needs
    `<` to agree with `==`.
    """

    def rounded(x: ir.TensorBox) -> Any:
        dtype = x.get_dtype()
        return lowering.make_pointwise(lambda value: ops.to_dtype(value, dtype, use_compute_types=False))(x)

    halves = [isinstance(x, ir.TensorBox) and x.get_dtype() in HALVES for x in operands]
    return lowering.lowerings[op](*(rounded(x) if half else x for x, half in zip(operands, halves, strict=True)))


def round_before_comparing(graph: Graph) -> None:
    for node, op in operators_on_vk(graph):
        if op in _COMPARISONS:
            lower_with(node, _after_rounding)
