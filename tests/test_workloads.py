"""The benchmarks' whole models, shrunk, give the CPU's loss and gradients with no fallback."""

import pytest
import torch

from benchmarks.workloads import WORKLOADS
from tests.support import counting

# Through a whole model, the CPU's own float32 gradients are up to 1e-5 of their size from its float64 ones.
ERROR = 1e-4


def first_step(name, device, before_relu):
    torch.manual_seed(0)
    step = WORKLOADS[name](device, small=True)
    with torch.nn.modules.module.register_module_forward_pre_hook(
        lambda module, inputs: before_relu(inputs[0].data) if isinstance(module, torch.nn.ReLU) else None
    ):
        return step()


@pytest.mark.parametrize("name", WORKLOADS)
def test_a_step_matches_the_cpu(name):
    relu_inputs = []

    def share_ties(theirs):
        """One input that rounds to the other side of zero moves ResNet's gradients by 3%, so the CPU takes our side."""
        ours = relu_inputs.pop(0)
        tied = (ours * theirs <= 0) & ((ours - theirs).abs() < ERROR)
        theirs[tied] = ours[tied]

    with counting() as counts:
        actual = first_step(name, "vk", lambda ours: relu_inputs.append(ours.cpu()))
    assert counts["fallbacks"] == 0
    expected = first_step(name, "cpu", share_ties)
    for ours, theirs in zip(actual, expected, strict=True):
        assert (ours.device.type, ours.dtype, ours.shape) == ("vk", theirs.dtype, theirs.shape)
        # The constant is for gradients that are zero but for rounding, such as a bias's before a norm.
        assert (ours.cpu() - theirs).norm() <= ERROR * theirs.norm() + 1e-6
