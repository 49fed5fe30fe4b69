"""Compares a compiled function on "vk" with the same function, uncompiled, on the CPU."""

import contextlib
import dataclasses
from unittest import mock

import torch
from torch.utils._pytree import tree_leaves, tree_map_only

from tests.support import counting


def on_vk(values):
    """With the same strides and offset."""

    def move(tensor):
        whole = torch.empty(0, dtype=tensor.dtype).set_(tensor.untyped_storage()).to("vk")
        moved = whole.as_strided(tensor.shape, tensor.stride(), tensor.storage_offset()).detach()
        return moved.requires_grad_(tensor.requires_grad)

    return tree_map_only(torch.Tensor, move, values)


def assert_same(actual, expected, tolerance=1e-5):
    """Floats may be off by a part of the largest, as sums cancel. Half types get their rounding too."""
    for ours, theirs in zip(tree_leaves(actual), tree_leaves(expected), strict=True):
        limits = {}
        if isinstance(theirs, torch.Tensor) and theirs.is_floating_point() and theirs.numel():
            relative = max(tolerance, 2 * torch.finfo(theirs.dtype).eps)
            limits = {"rtol": relative, "atol": relative * theirs.detach().nan_to_num(0, 0, 0).abs().max().item()}
        torch.testing.assert_close(ours, theirs, check_device=False, equal_nan=True, **limits)


def with_gradients(function, *inputs):
    outputs = tree_leaves(function(*inputs))
    sources = [value for value in inputs if isinstance(value, torch.Tensor) and value.requires_grad]
    if not sources:
        return outputs
    targets = [output for output in outputs if output.requires_grad]
    generator = torch.Generator().manual_seed(1)
    upstream = [torch.randn(target.shape, generator=generator).to(target) for target in targets]
    return [*outputs, *torch.autograd.grad(targets, sources, upstream)]


def check(function, *inputs, compiled=None, tolerance=1e-5):
    """Results, gradients and the inputs afterwards. Returns the device's counts."""
    ours = on_vk(inputs)
    with counting() as counts:
        actual = with_gradients(compiled or torch.compile(function, fullgraph=True), *ours)
    assert counts["fallbacks"] == counts["layout_copies"] == 0
    assert_same([actual, ours], [with_gradients(function, *inputs), inputs], tolerance)
    return counts


@contextlib.contextmanager
def tuned_for(units, registers=255):
    """Chooses tilings as for a device of that many compute units and registers. Yields the list of those chosen."""
    from torch_vk._inductor.codegen import scheduling

    device = dataclasses.replace(
        torch.vk.get_device_properties(), multi_processor_count=units, registers_per_thread=registers
    )
    tilings, launch = [], scheduling.Scheduling._launch

    def spy(self, space, tiling, *rest):
        tilings.append(tiling)
        launch(self, space, tiling, *rest)

    with (
        mock.patch.object(scheduling, "properties_of", return_value=device),
        mock.patch.object(scheduling.Scheduling, "_launch", spy),
        torch._inductor.config.patch(fx_graph_cache=False),
    ):
        yield tilings
