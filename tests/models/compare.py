"""Compares a whole model on the device with its copy on the CPU. docs/models.md explains the tolerances."""

import copy

import torch
from torch.utils._pytree import tree_leaves, tree_map_only

from tests.support import counting

# Each is the length of a tensor's error, as a share of the tensor's length.
OUTPUT_ERROR = 1e-4
GRADIENT_ERROR = 1e-3
# Where rounding moves one input of a ReLU or a maximum across its corner, a whole path's gradient switches.
CORNERED_GRADIENT_ERROR = 3e-2


def relative_error(actual, expected, floor=0.0):
    assert (actual.device.type, actual.dtype, actual.shape) == ("vk", expected.dtype, expected.shape)
    actual, expected = actual.detach().cpu().double(), expected.detach().double()
    return float((actual - expected).norm() / max(expected.norm(), floor, 1e-300))


def assert_outputs_match(actual, expected, tolerance=OUTPUT_ERROR):
    for ours, theirs in zip(tree_leaves(actual), tree_leaves(expected), strict=True):
        assert relative_error(ours, theirs) <= (tolerance if theirs.is_floating_point() else 0)


def assert_gradients_match(twin, model, tolerance=GRADIENT_ERROR):
    expected = {name: p.grad for name, p in model.named_parameters() if p.grad is not None}
    actual = {name: p.grad for name, p in twin.named_parameters() if p.grad is not None}
    assert expected
    assert actual.keys() == expected.keys()
    # Some gradients are zero but for rounding, such as that of a bias before a normalization.
    floor = float(torch.stack([grad.norm() for grad in expected.values()]).mean()) / 100
    assert floor > 0
    errors = {name: relative_error(actual[name], grad, floor) for name, grad in expected.items()}
    assert not {name: error for name, error in errors.items() if not error <= tolerance}


def on_both(function, model, *args, **kwargs):
    """Returns `function(model, *args, **kwargs)` from the device and from the CPU, and the device's model."""
    twin = copy.deepcopy(model).to("vk")
    expected = function(model, *args, **kwargs)
    args, kwargs = tree_map_only(torch.Tensor, lambda tensor: tensor.to("vk"), (args, kwargs))
    with counting() as counts:
        actual = function(twin, *args, **kwargs)
    assert counts["fallbacks"] == 0
    return actual, expected, twin


def call(model, *args, **kwargs):
    return model(*args, **kwargs)


def assert_infers_like_cpu(model, *args, forward=call, tolerance=OUTPUT_ERROR, **kwargs):
    """Returns the device's outputs."""
    with torch.no_grad():
        actual, expected, _ = on_both(forward, model.eval(), *args, **kwargs)
    assert_outputs_match(actual, expected, tolerance)
    return actual


def assert_trains_like_cpu(model, *args, forward=call, gradient_error=GRADIENT_ERROR, **kwargs):
    """Compares the outputs, every parameter's gradient and the buffers, after one forward and backward pass."""

    def step(model, *args, **kwargs):
        outputs = tree_leaves(forward(model, *args, **kwargs))
        generator = torch.Generator().manual_seed(1)
        upstream = [torch.randn(output.shape, generator=generator).to(output.device) for output in outputs]
        torch.autograd.backward(outputs, upstream)
        return outputs

    actual, expected, twin = on_both(step, model, *args, **kwargs)
    assert_outputs_match(actual, expected)
    assert_gradients_match(twin, model, gradient_error)
    for ours, theirs in zip(twin.buffers(), model.buffers(), strict=True):
        torch.testing.assert_close(ours.cpu(), theirs, rtol=OUTPUT_ERROR, atol=OUTPUT_ERROR)
