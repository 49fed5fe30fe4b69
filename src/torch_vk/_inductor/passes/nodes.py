"""Finds a graph's nodes on "vk", and gives one of them a lowering of its own."""

from collections.abc import Callable, Iterator
from typing import Any, cast

import torch
from torch._inductor import lowering
from torch._inductor.virtualized import NullHandler, V
from torch._ops import OpOverload
from torch.fx import Graph, Node
from torch.utils._pytree import tree_leaves

from torch_vk._inductor.operators import on_vk


def operators_on_vk(graph: Graph) -> Iterator[tuple[Node, OpOverload]]:
    """The nodes that have a result there, and no lowering of their own yet."""
    for node in list(graph.nodes):
        if isinstance(node.target, OpOverload) and on_vk(node.meta.get("val")):
            yield node, node.target


def lower_with(node: Node, function: Callable[..., Any]) -> None:
    """`function` takes the operator, and then its arguments."""
    op = node.target

    def lower(*args: Any, **kwargs: Any) -> Any:
        # Inductor also calls a branch of `torch.cond` with fake tensors, to learn its results.
        if isinstance(V.graph, NullHandler) or any(isinstance(leaf, torch.Tensor) for leaf in tree_leaves(args)):
            return cast(OpOverload, op)(*args, **kwargs)
        return function(op, *args, **kwargs)

    lower.__name__ = lower.__qualname__ = str(op).replace(".", "_")
    # Newer versions of PyTorch ask the second for the fake result when a later pass changes the node's inputs.
    vars(lower).update(_inductor_lowering_function=True, _inductor_lowering_output_metadata_fn=op)
    node.target = lower


def restore_lowering(node: Node) -> None:
    """Undoes `lower_with`."""
    node.target = getattr(node.target, "_inductor_lowering_output_metadata_fn", node.target)


def eagerly(op: OpOverload, *args: Any, **kwargs: Any) -> Any:
    return lowering.fallback_handler(op, add_to_fallback_set=False)(*args, **kwargs)
