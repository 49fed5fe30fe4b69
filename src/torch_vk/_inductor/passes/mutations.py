"""Puts back the copies that mutations need, and that Inductor drops as if the graph changed nothing.

A mutation that reads its own target is seen to later, as it is lowered: see `torch_vk._patches.inductor.mutations`.
"""

from typing import Any

import torch
from torch._inductor import ir, lowering
from torch._inductor.fx_utils import get_node_storage
from torch._ops import OpOverload
from torch.fx import Graph, Node

from torch_vk._inductor.operators import on_vk
from torch_vk._inductor.passes.nodes import lower_with, operators_on_vk

aten, higher_order = torch.ops.aten, torch.ops.higher_order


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


def _copy_what_is_swapped(graph: Graph) -> None:
    """A graph ends by copying into the inputs that it changes. Each source must be read before any is written."""
    updates = graph.find_nodes(op="call_function", target=aten.copy_.default)
    changed = {get_node_storage(target): target for update in updates for target in update.all_input_nodes[:1]}
    for update in updates:
        target, source = update.args[:2]
        if not (isinstance(source, Node) and on_vk(source.meta["val"])):
            continue
        if changed.get(get_node_storage(source), target) is not target:
            with_source = [node for node in graph.nodes if node is source or node.op == "placeholder"]
            update.update_arg(1, _copy_of(source, before=with_source[-1].next))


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
