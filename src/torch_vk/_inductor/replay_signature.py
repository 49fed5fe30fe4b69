"""Decides at compile time whether a graph may be replayed, and what `replay` must know of its inputs."""

from collections.abc import Iterator

import sympy
import torch
from torch._inductor import config, ir
from torch._inductor.graph import GraphLowering
from torch.fx import GraphModule, Node
from torch.utils._pytree import tree_leaves

from torch_vk._inductor.replay import Signature

# Operators that address their argument's storage, not its elements.
STORAGE_OPERATORS = ("as_strided", "_reshape_alias", "resize", "set")
# They change which memory a tensor has, which the host would have to do again.
HOST_OPERATORS = ("aten::set_", "aten::resize_", "inductor::resize_storage_bytes_", "inductor::accumulate_grad_")


def _all_nodes(module: torch.nn.Module) -> Iterator[Node]:
    for part in module.modules():
        if isinstance(part, GraphModule):
            yield from part.graph.nodes


def _storages(node: Node) -> set[int]:
    values = [value for value in tree_leaves(node.meta.get("val")) if isinstance(value, torch.Tensor)]
    return {value.untyped_storage()._cdata for value in values if torch._C._has_storage(value)}


def _stays_within_arguments(node: Node) -> bool:
    """Nothing is known of a custom operator, or of a subgraph."""
    if isinstance(node.target, torch._ops.OpOverload):
        return node.target.namespace in ("aten", "prims") and not node.target.__name__.startswith(STORAGE_OPERATORS)
    return not isinstance(node.target, torch._ops.HigherOrderOperator)


def _unbounded_inputs(graph: GraphLowering) -> set[str]:
    nodes = graph.graph.nodes
    exposed = [argument for node in nodes if not _stays_within_arguments(node) for argument in node.all_input_nodes]
    storages = set().union(*map(_storages, exposed))
    return {node.target for node in nodes if node.op == "placeholder" and _storages(node) & storages}


def _dynamic_inputs(graph: GraphLowering) -> set[str]:
    given = {value for value in graph.graph_inputs.values() if isinstance(value, sympy.Expr)}
    return {
        name
        for name, value in graph.graph_inputs.items()
        if isinstance(value, ir.TensorBox)
        and any(sympy.sympify(number).free_symbols - given for number in (*value.get_size(), *value.get_stride()))
    }


def _can_replay(node: Node) -> bool:
    if not isinstance(node.target, torch._ops.OpOverload):
        return True
    return torch.Tag.cudagraph_unsafe not in node.target.tags and node.target._schema.name not in HOST_OPERATORS


def _signature(graph: GraphLowering) -> Signature:
    def places(names: set[str]) -> list[int]:
        return [place for place, name in enumerate(graph.graph_input_names) if name in names]

    return Signature(
        device=min(graph.device_idxs),
        is_backward=graph.is_backward,
        mutated=places(set(graph.mutated_inputs)),
        unbounded=places(_unbounded_inputs(graph)),
        dynamic=places(_dynamic_inputs(graph)),
    )


def wrap_call(graph: GraphLowering) -> list[str]:
    """The last lines of a compiled graph's Python."""
    inputs = enumerate(graph.graph_inputs[name] for name in graph.graph_input_names)
    if on_host := [place for place, value in inputs if isinstance(value, ir.TensorBox) and ir.is_cpu(value)]:
        return [f"call = vk.replay.with_host_inputs(call, {on_host})"]
    on_one_device = set(graph.device_types) == {"vk"} and len(graph.device_idxs) == 1
    if config.triton.cudagraphs and on_one_device and all(map(_can_replay, _all_nodes(graph.module))):
        return [f"call = vk.replay.Replayer(call, vk.replay.{_signature(graph)})"]
    return []
