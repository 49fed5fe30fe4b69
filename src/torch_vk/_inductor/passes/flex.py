"""Lowers FlexAttention to the fused kernel. `_patches/flex.py` has turned away what that cannot take."""

from collections.abc import Sequence
from typing import Any

from torch._higher_order_ops.flex_attention import flex_attention, flex_attention_backward
from torch._inductor import ir
from torch._inductor.virtualized import V
from torch.fx import GraphModule, Node

from torch_vk._inductor.codegen.flex import POSITION, FlexCall, UserFunction
from torch_vk._inductor.operators import on_vk
from torch_vk._inductor.passes.nodes import lower_with, restore_lowering


def _frozen(captures: Sequence[Any]) -> list[Any]:
    """The functions are lowered now and written later, so their tensors must be stored, in layouts that stay."""
    stored = [ir.ExternKernel.realize_input(each) if isinstance(each, ir.IRNode) else each for each in captures]
    for each in stored:
        if isinstance(each, ir.IRNode) and ir.is_storage_and_layout(each):
            ir.as_storage_and_layout(each, freeze=True)
    return [ir.TensorBox(each) if isinstance(each, ir.IRNode) else each for each in stored]


def _call(
    operands: Sequence[Any],
    score_graphs: Sequence[ir.Subgraph],
    block_mask: Sequence[Any],
    scale: Any,
    score_captures: Sequence[Any],
    mask_captures: Sequence[Any],
) -> list[ir.TensorBox]:
    """`score_graphs` are the function, and in the backward pass its joint graph too."""
    device, score = operands[0].get_device(), {"score": operands[0].get_dtype()}
    takes = {"changed_score": score | POSITION, "score_slope": score | POSITION | {"gradient": score["score"]}}
    score_captures = _frozen(score_captures)
    functions = [
        UserFunction(name, graph, device, takes[name], score_captures)
        for name, graph in zip(takes, score_graphs, strict=False)
    ]
    functions.append(UserFunction("is_visible", block_mask[-1], device, POSITION, _frozen(mask_captures)))
    call = FlexCall(functions, operands, block_mask[2:10], scale, block_mask[-3:-1])
    return call.results(V.graph.current_node.meta["val"][:3])


def _forward(_: Any, query: Any, key: Any, value: Any, graph: Any, mask: Any, scale: Any, *rest: Any) -> Any:
    _options, score_captures, mask_captures = rest
    return tuple(_call([query, key, value], [graph], mask, scale, score_captures, mask_captures))


def _backward(_: Any, *arguments: Any) -> Any:
    *operands, graph, joint_graph, mask, scale, _options, score_captures, mask_captures = arguments
    gradients = _call(operands, [graph, joint_graph], mask, scale, score_captures, mask_captures)
    return *gradients, (None,) * len(score_captures)


def fuse_flex_attention(module: GraphModule) -> None:
    for target, lowering in ((flex_attention, _forward), (flex_attention_backward, _backward)):
        for node in module.graph.find_nodes(op="call_function", target=target):
            if on_vk(node.meta.get("val")):
                lower_with(node, lowering)
                for function in (part for part in node.all_input_nodes if part.op == "get_attr"):
                    _generate_everything(module, function)


def _generate_everything(module: GraphModule, function: Node) -> None:
    """The passes have been through the user's functions too, but no eager kernel can be called from within one."""
    if isinstance(subgraph := getattr(module, str(function.target)), GraphModule):
        for node in subgraph.graph.nodes:
            restore_lowering(node)
