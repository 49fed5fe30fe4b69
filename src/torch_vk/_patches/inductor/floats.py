"""Python floats that change between calls, which Dynamo traces as symbols."""

from collections.abc import Callable
from types import ModuleType
from typing import Any

import torch

from torch_vk._patches.registry import patch
from torch_vk._patches.wrapping import wrap


@patch("torch._functorch._aot_autograd.autograd_cache", "AOTAutogradCache.save")
def cache_no_graph_that_depends_on_a_float(module: ModuleType) -> None:
    """AOTAutograd's cache keeps no guards on floats, so it would serve `x * a + x**a` with an earlier exponent.

    Inductor's own cache still serves such a graph, as it sees the float's value in it.
    """
    save = module.AOTAutogradCache.save

    def save_unless_guarded(*args: Any, **kwargs: Any) -> None:
        context = torch._guards.TracingContext.try_get()
        shapes = context and context.fake_mode and context.fake_mode.shape_env
        if not shapes or all(symbol.is_integer for guard in shapes.guards for symbol in guard.expr.free_symbols):
            save(*args, **kwargs)

    module.AOTAutogradCache.save = staticmethod(save_unless_guarded)


@patch("torch._functorch._aot_autograd.graph_compile", "tensorify_python_scalars")
def keep_alpha_beside_a_float(module: ModuleType) -> None:
    """As it turns the float of `x.add(a, alpha=2)` into a tensor, PyTorch drops the keywords."""
    aten = torch.ops.aten
    of_scalars = {aten.add.Tensor: aten.add.Scalar, aten.sub.Tensor: aten.sub.Scalar}

    def tensorify(original: Callable[..., None], traced: torch.fx.GraphModule, *args: Any, **kwargs: Any) -> None:
        # It leaves the other overload alone, and specializes the float.
        hidden = [node for node in traced.graph.nodes if node.target in of_scalars and node.kwargs.get("alpha", 1) != 1]
        targets = [node.target for node in hidden]
        for node in hidden:
            node.target = of_scalars[node.target]
        original(traced, *args, **kwargs)
        for node, target in zip(hidden, targets, strict=True):
            node.target = target

    wrap(module, "tensorify_python_scalars", tensorify)


@patch("torch._functorch._aot_autograd.graph_compile", "tensorify_python_scalars")
def write_out_specialized_floats(module: ModuleType) -> None:
    """A derivative that compares a float fixes its value, but leaves a read of it that Inductor cannot lower."""

    def tensorify(original: Callable[..., None], traced: torch.fx.GraphModule, *args: Any, **kwargs: Any) -> None:
        original(traced, *args, **kwargs)
        for read in traced.graph.find_nodes(op="call_function", target=torch.ops.aten._local_scalar_dense.default):
            value = read.meta["val"]
            if isinstance(value, torch.SymFloat) and value.node.expr.is_number and "unbacked_bindings" not in read.meta:
                read.replace_all_uses_with(float(value.node.expr))
                traced.graph.erase_node(read)

    wrap(module, "tensorify_python_scalars", tensorify)
