"""Puts back the copies that mutations need, and that Inductor drops as if the graph changed nothing.

A mutation that reads its own target is seen to later, as it is lowered: see `torch_vk._patches.inductor.mutations`.
"""

import operator
from typing import Any, cast

import torch
from torch._inductor import ir, lowering
from torch._inductor.fx_passes.post_grad import noop_registry
from torch._inductor.fx_utils import get_node_storage
from torch._ops import OpOverload
from torch.fx import Graph, Node

from torch_vk._inductor.operators import on_vk, overloads
from torch_vk._inductor.passes.nodes import lower_with, operators_on_vk

aten, higher_order = torch.ops.aten, torch.ops.higher_order
_SCATTERS = overloads(
    [*(f"{view}_scatter" for view in ("slice", "select", "diagonal", "as_strided")), "index_put", "_unsafe_index_put"]
)


def _stored(op: OpOverload, x: ir.TensorBox) -> Any:
    copy = lowering.clone(x)
    copy.realize()
    return copy


def _copy_of(operand: Node, before: Node) -> Node:
    with before.graph.inserting_before(before):
        copy = before.graph.call_function(aten.clone.default, (operand,))
    with operand.meta["val"].fake_mode:
        copy.meta["val"] = operand.meta["val"].clone()
    lower_with(copy, _stored)
    return copy


def _may_share_memory_with(node: Node, through_copies: bool) -> list[Any]:
    op = node.target
    if op is operator.getitem:
        results, place = node.all_input_nodes[0], cast(int, node.args[1])
        if results.target is not higher_order.auto_functionalized_v2:
            return [results]
        bases = cast(list[Node], results.kwargs["_all_bases"])  # They come back last.
        return [[*[None] * (len(results.meta["val"]) - len(bases)), *bases][place]]
    operands = [node.args[0]] if op in _SCATTERS or getattr(op, "is_view", False) else []
    if through_copies and op in noop_registry:
        operands += node.all_input_nodes
    return operands


def _inputs_behind(node: Node, through_copies: bool = False) -> set[Node]:
    """The inputs whose memory the node may have once Inductor works in place, and drops the copies that it can."""
    found, pending = set(), [node]
    while pending:
        if isinstance(each := pending.pop(), Node) and each not in found:
            found.add(each)
            pending += _may_share_memory_with(each, through_copies)
    return {each for each in found if each.op == "placeholder"}


def _updates(graph: Graph) -> dict[Node, Node]:
    """A graph ends by copying into the inputs that it changes. Gives each such input's copy."""
    copies = graph.find_nodes(op="call_function", target=aten.copy_.default)
    return {copy.all_input_nodes[0]: copy for copy in copies if on_vk(copy.all_input_nodes[0].meta.get("val"))}


def snapshots(graph: Graph) -> list[Node]:
    """The copies that keep a result apart from an input that the graph changes."""
    if not (changed := set(_updates(graph))):
        return []
    results = {get_node_storage(node) for node in graph.output_node().all_input_nodes}
    copies = [
        node for node in graph.nodes if node.target in noop_registry and not getattr(node.target, "is_view", False)
    ]
    return [node for node in copies if get_node_storage(node) in results and _inputs_behind(node, True) & changed]


def _copy_what_is_swapped(graph: Graph) -> None:
    """The source of each update must be read before any other update writes."""
    updates = _updates(graph)
    for target, update in updates.items():
        source = update.args[1]
        if isinstance(source, Node) and _inputs_behind(source) & updates.keys() - {target}:
            last = [node for node in graph.nodes if node is source or node.op == "placeholder"][-1]
            update.update_arg(1, _copy_of(source, before=last.next))


def _copy_what_custom_operators_overwrite(graph: Graph) -> None:
    """Inductor lets such an operator write to a tensor itself, even if another of its operands views that tensor."""
    for node in graph.find_nodes(op="call_function", target=higher_order.auto_functionalized_v2):
        written = {get_node_storage(base) for base in node.kwargs["_all_bases"] if on_vk(base.meta["val"])}

        def apart(operand: Node, node: Node = node, written: set[int | None] = written) -> Node:
            return _copy_of(operand, before=node) if get_node_storage(operand) in written else operand

        read = {name: value for name, value in node.kwargs.items() if name != "_all_bases"}
        node.kwargs = {**node.kwargs, **torch.fx.map_arg(read, apart)}


def read_before_writing(graph: Graph) -> None:
    _copy_what_is_swapped(graph)
    _copy_what_custom_operators_overwrite(graph)
    for node, op in operators_on_vk(graph):
        # In place, a list's first result would be written before its second is computed. Its own lowering hides it
        # from the pass that would do that.
        if op in lowering.inplaceable_foreach_ops:
            lower_with(node, lambda op, *args, **kwargs: lowering.lowerings[op](*args, **kwargs))
