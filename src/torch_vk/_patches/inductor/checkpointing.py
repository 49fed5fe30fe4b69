"""Activation checkpointing in a compiled graph."""

import operator
from collections.abc import Callable, Iterator
from types import ModuleType
from typing import Any

import torch
from torch.fx import GraphModule, Node
from torch.utils._pytree import tree_leaves
from torch.utils.checkpoint import CheckpointPolicy

from torch_vk._patches.registry import patch
from torch_vk._patches.wrapping import wrap


def _seeded_on_vk(joint: GraphModule) -> Iterator[Node]:
    for node in joint.graph.nodes:
        if torch.Tag.nondeterministic_seeded in getattr(node.target, "tags", ()):
            results = tree_leaves(node.meta.get("val"))
            if any(isinstance(result, torch.Tensor) and result.device.type == "vk" for result in results):
                yield node


def _draws(node: Node) -> bool:
    if node.target is not torch.ops.aten._scaled_dot_product_fused_attention_overrideable.default:
        return True
    return bool(node.args[4] if len(node.args) > 4 else node.kwargs.get("dropout_p"))


@patch("torch._functorch.partitioners", "cleanup_recompute_tags", "functionalize_rng_ops")
def save_draws_instead_of_repeating(module: ModuleType) -> None:
    """To repeat a checkpointed draw, PyTorch rewinds the generator, but only of the devices on a fixed list.

    Saving is cheap, as Inductor draws only seeds, and unlike a rewinding on the host it survives a graph's replay.
    """

    def save_draws(original: Callable[..., Any], joint: GraphModule, *args: Any, **kwargs: Any) -> Any:
        for node in filter(_draws, filter(module.must_recompute, _seeded_on_vk(joint))):
            for saved in (node, *(user for user in node.users if user.target is operator.getitem)):
                saved.meta["recompute"] = CheckpointPolicy.MUST_SAVE
        return original(joint, *args, **kwargs)

    def rewind_others(original: Callable[..., Any], joint: GraphModule, *args: Any, **kwargs: Any) -> Any:
        for node in _seeded_on_vk(joint):
            node.meta.pop("recompute", None)
        return original(joint, *args, **kwargs)

    wrap(module, "cleanup_recompute_tags", save_draws)
    wrap(module, "functionalize_rng_ops", rewind_others)
