"""The operators that compiled graphs leave to the tuned kernels, and the layouts that those are given."""

import functools
from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch._C import DispatchKey
from torch._decomp.decompositions import upsample_compute_output_size
from torch._inductor import decomposition, ir, lowering
from torch._inductor.codegen.common import pointwise_overrides_data
from torch._inductor.virtualized import ops
from torch._ops import OpOverload
from torch._prims_common import suggest_memory_format
from torch.fx import Graph, Node
from torch.fx.experimental.symbolic_shapes import statically_known_true
from torch.utils._pytree import tree_leaves

from torch_vk._inductor.operations import HALVES

aten = torch.ops.aten


def _overloads(names: Iterable[str]) -> list[OpOverload]:
    packets = [getattr(aten, name) for name in names if hasattr(aten, name)]
    return [getattr(packet, overload) for packet in packets for overload in packet.overloads()]


_RESIZING = [
    *(f"upsample_{mode}" for mode in ("linear1d", "bilinear2d", "bicubic2d", "trilinear3d")),
    *(f"{mode}{rank}d" for mode in ("upsample_nearest", "_upsample_nearest_exact") for rank in (1, 2, 3)),
]
# Generated code for these would repeat index arithmetic for each element, or add atomically, which does not repeat
# bit for bit.
_UNDECOMPOSED = [
    *_RESIZING,
    *(f"{name}_backward" for name in _RESIZING),
    *(f"max_pool{rank}d_with_indices{way}" for rank in (2, 3) for way in ("", "_backward")),
    *(f"{mode}_pad{rank}d_backward" for mode in ("reflection", "replication") for rank in (1, 2, 3)),
    *(f"avg_pool{rank}d_backward" for rank in (2, 3)),  # Inductor's are also wrong where a window overhangs.
    *(f"_adaptive_avg_pool2d{way}" for way in ("", "_backward")),
    "embedding_dense_backward",
    "grid_sampler_2d",
    "col2im",
    "unfold_backward",
]
# These have long series, which gain little from fusion.
_SPECIAL = [
    *(data.name for data in pointwise_overrides_data.values() if data.name),
    *("lgamma", "erfinv", "nextafter", "frexp", "ldexp"),
]
_SUMMING = ["scatter_add", "scatter_reduce", "index_reduce", "_unsafe_masked_index_put_accumulate"]
_EAGER = {*_overloads(_UNDECOMPOSED + _SPECIAL + _SUMMING), aten.scatter.reduce, aten.scatter.value_reduce}
_OF_IMAGES = {*_overloads(name for name in _RESIZING if "2d" in name), aten.max_pool2d_with_indices.default}
_DIVISIONS = {*_overloads(["div", "floor_divide", "remainder", "fmod"])}
_COMPARISONS = {getattr(aten, name).Tensor for name in ("eq", "ne", "lt", "le", "gt", "ge")}
_CONVOLUTIONS = (aten.convolution.default, aten.convolution_backward.default)


def _on_vk(values: Any) -> bool:
    return any(isinstance(value, torch.Tensor) and value.device.type == "vk" for value in tree_leaves(values))


def _except_on_vk(decompose: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(decompose)
    def decompose_elsewhere(*args: Any, **kwargs: Any) -> Any:
        return NotImplemented if _on_vk(args) else decompose(*args, **kwargs)

    return decompose_elsewhere


def _sum_bias_apart(decompose: Callable[..., Any]) -> Callable[..., Any]:
    """As Inductor does for CUDA, so that the sum fuses with whatever made the gradient."""

    @functools.wraps(decompose)
    def convolution_backward(gradient: torch.Tensor, *args: Any) -> Any:
        *rest, wanted = args
        if not (_on_vk(gradient) and wanted[2] and any(wanted[:2])):
            return decompose(gradient, *args)
        of_input, of_weight, _ = aten.convolution_backward(gradient, *rest, [*wanted[:2], False])
        return of_input, of_weight, gradient.sum([0, *range(2, gradient.dim())])

    return convolution_backward


def _resize_by_size(op: OpOverload, x: torch.Tensor, size: list[int] | None, *options: Any) -> Any:
    """ATen's own step from the `vec` overload takes no symbolic sizes."""
    *align_corners, factors = options
    size = upsample_compute_output_size(x.size(), size, factors)
    return op(x, size, *align_corners, *(factors or ()))


def _fake_resizing_gradient(name: str, gradient: torch.Tensor, _: Any, input_size: list[int], *options: Any) -> Any:
    """ATen's takes no symbolic sizes. This one serves every device, so it predicts the same layouts."""
    layout = suggest_memory_format(gradient) if "linear" in name else torch.contiguous_format
    return torch.empty(input_size, dtype=gradient.dtype, device=gradient.device, memory_format=layout)


def keep_operators_whole() -> None:
    """Inductor has one table of decompositions for all devices, so its entries learn to pass over "vk"."""
    table = decomposition.decompositions
    for op in _overloads(_UNDECOMPOSED):
        if op in table:
            table[op] = _except_on_vk(table[op])
    table[aten.convolution_backward.default] = _sum_bias_apart(table[aten.convolution_backward.default])
    decomposition.fast_random_decomps.cache_clear()
    # Tracing takes resizing apart before autograd sees it, unless the device's own key has an entry.
    for op in _overloads(_RESIZING):
        if DispatchKey.Autograd in op.py_kernels or DispatchKey.CompositeImplicitAutograd in op.py_kernels:
            whole = functools.partial(op._op_dk, DispatchKey.Autograd)
            by_size = functools.partial(_resize_by_size, op.overloadpacket.default)
            op.py_impl(DispatchKey.AutogradPrivateUse1)(by_size if op._overloadname == "vec" else whole)
    for name in _RESIZING:
        backward = getattr(aten, f"{name}_backward").default
        if DispatchKey.Meta not in backward.py_kernels:
            backward.py_impl(DispatchKey.Meta)(functools.partial(_fake_resizing_gradient, name))


def _lower_with(node: Node, function: Callable[..., Any]) -> None:
    op = node.target

    def lower(*args: Any, **kwargs: Any) -> Any:
        return function(op, *args, **kwargs)

    lower.__name__ = lower.__qualname__ = str(op).replace(".", "_")
    # Newer versions of PyTorch ask the second for the fake result when a later pass changes the node's inputs.
    vars(lower).update(_inductor_lowering_function=True, _inductor_lowering_output_metadata_fn=op)
    node.target = lower


def _eagerly(op: OpOverload, *args: Any, **kwargs: Any) -> Any:
    return lowering.fallback_handler(op, add_to_fallback_set=False)(*args, **kwargs)


def _in_channels_last(op: OpOverload, *args: Any, **kwargs: Any) -> Any:
    """The kernel would copy other layouts. This way their producers write the right one at once."""
    is_image = [isinstance(arg, ir.TensorBox) and len(arg.get_size()) == 4 for arg in args]
    arrange = ir.ExternKernel.require_channels_last
    return _eagerly(op, *(arrange(arg) if image else arg for arg, image in zip(args, is_image, strict=True)), **kwargs)


def _over_one_dimension(op: OpOverload, x: ir.TensorBox, dim: None = None, keepdim: bool = False) -> Any:
    """Inductor may reorder the reduced dimensions, and with them the positions."""
    position = lowering.lowerings[op](lowering.view(x, [x.get_numel()]), 0)
    return lowering.view(position, [1] * len(x.get_size())) if keepdim else position


def _after_rounding(op: OpOverload, *operands: Any) -> Any:
    """Fusion keeps half types in float32, so a value that is computed again would not equal its stored self.

    The gradient of `amax` finds the maximum that way, and would divide by a count of zero. That of `minimum` needs
    `<` to agree with `==`.
    """

    def rounded(x: ir.TensorBox) -> Any:
        dtype = x.get_dtype()
        return lowering.make_pointwise(lambda value: ops.to_dtype(value, dtype, use_compute_types=False))(x)

    halves = [isinstance(x, ir.TensorBox) and x.get_dtype() in HALVES for x in operands]
    return lowering.lowerings[op](*(rounded(x) if half else x for x, half in zip(operands, halves, strict=True)))


def _images_in(graph: Graph) -> set[Node]:
    """The convolutions' operands, and whatever follows from their results."""
    images: set[Node] = set()
    for node in graph.nodes:
        if node.target is aten.convolution.default and _on_vk(node.meta.get("val")):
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
        if node.op == "call_function" and _on_vk(value) and value.dim() == 4 and not (value._is_view() or strided):
            with value.fake_mode:
                node.meta["val"] = torch.empty_like(value, memory_format=torch.channels_last)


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


def _is_left_to_eager(node: Node, op: OpOverload) -> bool:
    if _may_divide_by_zero(node, op):
        return True
    if op in (aten.index_put.default, aten._unsafe_index_put.default):
        return bool(any(node.args[3:]) or node.kwargs.get("accumulate"))
    if node.kwargs.get("rounding_mode") == "floor":  # Inductor would round the quotient first, so 1 // 0.1 gave 10.
        return bool(node.meta["val"].is_floating_point())
    if op.overloadpacket is aten.any:
        return bool(node.meta["val"].dtype == torch.uint8)  # Inductor would give bool.
    return op in _EAGER or (_has_tiny_floats(node) and not op.is_view)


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


def choose_lowerings(graph: Graph) -> None:
    for node in _small_results_on_the_host(graph):
        _lower_with(node, _eagerly)
    images = _images_in(graph)
    _save_in_channels_last(graph, images)
    for node in graph.nodes:
        op = node.target
        if not isinstance(op, OpOverload) or not _on_vk(node.meta.get("val")):
            continue
        if op in _CONVOLUTIONS or (op in _OF_IMAGES and node in images):
            _lower_with(node, _in_channels_last)
        elif _is_left_to_eager(node, op):
            _lower_with(node, _eagerly)
        elif op in _COMPARISONS:
            _lower_with(node, _after_rounding)
        elif op in (aten.argmax.default, aten.argmin.default) and [*node.args[1:], node.kwargs.get("dim")][0] is None:
            _lower_with(node, _over_one_dimension)
