"""Undoes what libraries spell out around attention while they are traced: a causal mask, and repeated heads."""

from typing import Any

import torch
from torch._inductor.fx_passes import joint_graph
from torch._inductor.pattern_matcher import CallFunctionVarArgs, Match, register_graph_pattern
from torch._ops import OpOverload
from torch._subclasses.fake_tensor import unset_fake_temporarily
from torch.fx import Graph, Node
from torch.fx.experimental.symbolic_shapes import statically_known_true, sym_eq
from torch.fx.node import map_arg

aten = torch.ops.aten
FORWARD = aten._scaled_dot_product_fused_attention_overrideable.default
BACKWARD = aten._scaled_dot_product_fused_attention_overrideable_backward.default
LARGEST_MASK = 2**27  # In elements. The compiler builds it once, to look at it.


def _repeats(op: OpOverload) -> bool:
    varies = torch.Tag.nondeterministic_seeded in op.tags or "empty" in op.name()
    return op.namespace in ("aten", "prims") and not (varies or op._schema.is_mutable)


def _constant(node: Node, known: dict[Node, Any]) -> Any:
    """The node's value, if it is the same at every call. Otherwise raises LookupError."""
    if node not in known:
        op, traced = node.target, node.meta.get("val")
        small = isinstance(traced, torch.Tensor) and isinstance(traced.numel(), int) and traced.numel() <= LARGEST_MASK
        if not (small and isinstance(op, OpOverload) and _repeats(op)):
            raise LookupError(node.name)
        args, kwargs = map_arg((node.args, node.kwargs), lambda operand: _constant(operand, known))
        known[node] = op(*args, **(dict(kwargs) | ({"device": "cpu"} if "device" in kwargs else {})))
    return known[node]


def _is_causal(mask: Node, queries: Any, keys: Any) -> bool:
    shape = mask.meta["val"].shape[-2:]
    if not all(isinstance(size, int) for size in (queries, keys, *shape)) or shape != (queries, keys):
        return False
    if "vk_is_causal" not in mask.meta:
        with unset_fake_temporarily():
            try:
                values = _constant(mask, {})
                causal = torch.full(shape, -torch.inf, dtype=values.dtype, device="cpu").triu(1)
                mask.meta["vk_is_causal"] = values.is_cpu and bool((values == causal).all())
            except (LookupError, RecursionError):
                mask.meta["vk_is_causal"] = False
    return bool(mask.meta["vk_is_causal"])


def _arguments(node: Node) -> dict[str, Any]:
    assert isinstance(node.target, OpOverload)
    return dict(zip((argument.name for argument in node.target._schema.arguments), node.args, strict=False))


def _has_causal_mask(match: Match) -> bool:
    arguments = _arguments(match.output_node())
    query, key = arguments["query"].meta["val"], arguments["key"].meta["val"]
    mask = arguments.get("attn_bias")
    return query.device.type == "vk" and mask is not None and _is_causal(mask, query.size(-2), key.size(-2))


def _use_flag(match: Match, *_: Any, **__: Any) -> None:
    node = match.output_node()
    arguments = _arguments(node)
    arguments.setdefault("dropout_p", 0.0)
    node.args = tuple((arguments | {"attn_bias": None, "is_causal": True}).values())


def recognize_causal_masks() -> None:
    """The flag halves the work. In the joint graph, the backward pass still sees how its mask is made."""
    for op in (FORWARD, BACKWARD):
        register_graph_pattern(CallFunctionVarArgs(op), _has_causal_mask, pass_dict=joint_graph.patterns)(_use_flag)


def _unrepeated(repeated: Any) -> Node | None:
    """The `x` of `x[:, :, None].expand(batch, heads, copies, length, size).reshape(batch, -1, length, size)`."""
    if repeated.target not in (aten.reshape.default, aten._unsafe_view.default):
        return None
    expansion = repeated.args[0]
    if expansion.target is aten.clone.default:
        expansion = expansion.args[0]
    if expansion.target is not aten.expand.default:
        return None
    unsqueezed = expansion.args[0]
    if unsqueezed.target is not aten.unsqueeze.default or unsqueezed.args[1] != 2:
        return None
    source: Node = unsqueezed.args[0]
    shape, expanded = source.meta["val"].shape, expansion.meta["val"].shape
    if len(shape) != 4 or len(expanded) != 5:
        return None
    batch, heads, length, size = shape
    wanted = ((batch, heads, expanded[2], length, size), (batch, heads * expanded[2], length, size))
    return (
        source if statically_known_true(sym_eq((tuple(expanded), tuple(repeated.meta["val"].shape)), wanted)) else None
    )


def share_repeated_heads(graph: Graph) -> None:
    """The kernel reads a key for all its queries, so decoding need not copy the whole cache for each token."""
    for node in graph.find_nodes(op="call_function", target=FORWARD):
        key, value = map(_unrepeated, node.args[1:3])
        if key is None or value is None or key.meta["val"].device.type != "vk":
            continue
        if statically_known_true(key.meta["val"].size(1) == value.meta["val"].size(1)):
            node.args = (node.args[0], key, value, *node.args[3:])  # Inductor generates nothing for an unused copy.
