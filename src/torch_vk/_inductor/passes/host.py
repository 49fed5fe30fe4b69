"""Keeps the small CPU tensors of a graph away from Inductor's CPU backend."""

from typing import Any

import torch
from torch._ops import OpOverload
from torch.fx import Graph, Node
from torch.fx.experimental.symbolic_shapes import statically_known_true
from torch.utils._pytree import tree_leaves

from torch_vk._inductor.passes.nodes import eagerly, lower_with

aten = torch.ops.aten


def _is_small_on_the_host(value: Any) -> bool:
    return isinstance(value, torch.Tensor) and value.is_cpu and statically_known_true(value.numel() <= 1024)


def _small_results_on_the_host(graph: Graph) -> set[Node]:
    """Such as a number saved for the backward pass, or a count of steps. Generated code would need a C++ compiler."""
    found: set[Node] = set()
    pending = [*graph.output_node().all_input_nodes, *graph.find_nodes(op="call_function", target=aten.copy_.default)]
    while pending:
        node = pending.pop()
        if node not in found and all(map(_is_small_on_the_host, tree_leaves(node.meta.get("val")))):
            found.add(node)
            pending += node.all_input_nodes
    return {node for node in found if isinstance(node.target, OpOverload) and not node.target.is_view}


def compute_small_results_eagerly(graph: Graph) -> None:
    for node in _small_results_on_the_host(graph):
        lower_with(node, eagerly)
