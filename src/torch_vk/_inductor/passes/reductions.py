"""Has `argmax` and `argmin` of a whole tensor count its elements in order."""

from typing import Any

import torch
from torch._inductor import ir, lowering
from torch._ops import OpOverload
from torch.fx import Graph

from torch_vk._inductor.passes.nodes import lower_with, operators_on_vk

aten = torch.ops.aten


def _over_one_dimension(op: OpOverload, x: ir.TensorBox, dim: None = None, keepdim: bool = False) -> Any:
    """Inductor may reorder the reduced dimensions, and with them the positions."""
    position = lowering.lowerings[op](lowering.view(x, [x.get_numel()]), 0)
    return lowering.view(position, [1] * len(x.get_size())) if keepdim else position


def flatten_before_finding_positions(graph: Graph) -> None:
    for node, op in operators_on_vk(graph):
        if op in (aten.argmax.default, aten.argmin.default) and [*node.args[1:], node.kwargs.get("dim")][0] is None:
            lower_with(node, _over_one_dimension)
