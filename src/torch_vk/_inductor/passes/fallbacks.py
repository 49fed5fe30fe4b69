"""Chooses the operators that compiled graphs leave to the kernels of eager mode."""

import torch
from torch._inductor.codegen.common import pointwise_overrides_data
from torch._ops import OpOverload
from torch.fx import Graph, Node
from torch.utils._pytree import tree_leaves

from torch_vk._inductor.operators import UNDECOMPOSED, overloads
from torch_vk._inductor.passes.nodes import eagerly, lower_with, operators_on_vk

aten = torch.ops.aten
# These have long series, which gain little from fusion.
_SPECIAL = [
    *(data.name for data in pointwise_overrides_data.values() if data.name),
    *("lgamma", "erfinv", "nextafter", "frexp", "ldexp"),
]
_SUMMING = ["scatter_add", "scatter_reduce", "index_reduce", "_unsafe_masked_index_put_accumulate"]
_MULTIPLYING = ["prod", "cumprod"]  # Generated code could overflow on the way, and a zero would then give NaN.
_EAGER = {*overloads(UNDECOMPOSED + _SPECIAL + _SUMMING + _MULTIPLYING), aten.scatter.reduce, aten.scatter.value_reduce}
_DIVISIONS = {*overloads(["div", "floor_divide", "remainder", "fmod"])}


def _has_tiny_floats(node: Node) -> bool:
    """Only the copy kernel knows the 8-bit formats."""
    values = tree_leaves([each.meta.get("val") for each in (node, *node.all_input_nodes)])
    return any(
        isinstance(value, torch.Tensor) and value.is_floating_point() and value.itemsize == 1 for value in values
    )


def _may_divide_by_zero(node: Node, op: OpOverload) -> bool:
    """Among integers that is an error, which only the eager kernel reports."""
    if op not in _DIVISIONS or node.meta["val"].is_floating_point():
        return False
    divisor = node.args[1]
    return isinstance(divisor.meta["val"], torch.Tensor) if isinstance(divisor, Node) else bool(divisor == 0)


def is_left_to_eager(node: Node, op: OpOverload) -> bool:
    if _may_divide_by_zero(node, op):
        return True
    if op in (aten.index_put.default, aten._unsafe_index_put.default):
        return bool(any(node.args[3:]) or node.kwargs.get("accumulate"))
    if node.kwargs.get("rounding_mode") == "floor":  # Inductor would round the quotient first, so 1 // 0.1 gave 10.
        return bool(node.meta["val"].is_floating_point())
    if op.overloadpacket is aten.any:
        return bool(node.meta["val"].dtype == torch.uint8)  # Inductor would give bool.
    return op in _EAGER or (_has_tiny_floats(node) and not op.is_view)


def leave_to_eager_kernels(graph: Graph) -> None:
    for node, op in operators_on_vk(graph):
        if is_left_to_eager(node, op):
            lower_with(node, eagerly)
