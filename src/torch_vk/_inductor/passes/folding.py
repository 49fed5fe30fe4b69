"""Computes the scale of a batch norm in evaluation once for each channel.

A generated kernel does so by itself. A convolution's epilogue would take the root for every element.
"""

from typing import Any

import torch
from torch._inductor import lowering
from torch._ops import OpOverload
from torch.fx import Graph, Node

from torch_vk._inductor.passes.nodes import lower_with, operators_on_vk

aten = torch.ops.aten


def _stored(op: OpOverload, *operands: Any) -> Any:
    result = lowering.lowerings[op](*operands)
    result.realize()
    return result


def _is_row_of_floats(value: torch.Tensor) -> bool:
    """Inductor cannot lower complex numbers."""
    return value.is_floating_point() and sum(not isinstance(size, int) or size > 1 for size in value.shape) == 1


def store_channel_scales(graph: Graph) -> None:
    if not graph.find_nodes(op="call_function", target=aten.convolution.default):
        return
    of_inputs: set[Node] = {node for node in graph.nodes if node.op in ("placeholder", "get_attr")}
    for node, op in operators_on_vk(graph):
        if (op.is_view or torch.Tag.pointwise in op.tags) and of_inputs.issuperset(node.all_input_nodes):
            of_inputs.add(node)
            if op in (aten.reciprocal.default, aten.rsqrt.default) and _is_row_of_floats(node.meta["val"]):
                lower_with(node, _stored)
