"""Keeps images channels-last between 2-D convolutions, as the tuned kernels read them."""

from typing import Any

import torch
from torch._inductor import ir
from torch._ops import OpOverload
from torch.fx import Graph, Node

from torch_vk._inductor.operators import RESIZING, on_vk, overloads
from torch_vk._inductor.passes.nodes import eagerly, lower_with, operators_on_vk

aten = torch.ops.aten
_CONVOLUTIONS = (aten.convolution.default, aten.convolution_backward.default)
_OF_IMAGES = {*overloads(name for name in RESIZING if "2d" in name), aten.max_pool2d_with_indices.default}


def _in_channels_last(op: OpOverload, *args: Any, **kwargs: Any) -> Any:
    """The kernel would copy other layouts. This way their producers write the right one at once."""
    is_image = [isinstance(arg, ir.TensorBox) and len(arg.get_size()) == 4 for arg in args]
    arrange = ir.ExternKernel.require_channels_last
    return eagerly(op, *(arrange(arg) if image else arg for arg, image in zip(args, is_image, strict=True)), **kwargs)


def _images_in(graph: Graph) -> set[Node]:
    """The convolutions' operands, and whatever follows from their results."""
    images: set[Node] = set()
    for node in graph.nodes:
        if node.target is aten.convolution.default and on_vk(node.meta.get("val")):
            images |= {node, *node.all_input_nodes}
        elif not images.isdisjoint(node.all_input_nodes) and node.target not in (aten.mm.default, aten.bmm.default):
            images.add(node)
    return images


def _save_in_channels_last(graph: Graph, images: set[Node]) -> None:
    """What a forward graph saves for the backward one keeps the layout of the convolutions around it."""
    output = graph.output_node()
    visible = {output.args[0][place] for place in output.meta.get("user_visible_output_idxs", ())}  # type: ignore[index]
    if "user_visible_output_idxs" not in output.meta:
        return
    for node in images.intersection(output.all_input_nodes) - visible:
        value: Any = node.meta.get("val")
        strided = any("as_strided" in str(user.target) for user in node.users)
        if node.op == "call_function" and on_vk(value) and value.dim() == 4 and not (value._is_view() or strided):
            with value.fake_mode:
                node.meta["val"] = torch.empty_like(value, memory_format=torch.channels_last)


def keep_images_channels_last(graph: Graph) -> None:
    images = _images_in(graph)
    _save_in_channels_last(graph, images)
    for node, op in operators_on_vk(graph):
        if op in _CONVOLUTIONS or (op in _OF_IMAGES and node in images):
            lower_with(node, _in_channels_last)
