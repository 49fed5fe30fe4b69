import pytest
import torch
import torch.nn.functional as F

from tests.support import assert_matches_cpu, counting, noise


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last], ids=str)
def test_half_prediction_of_a_float_target(layout):
    x = noise(3, 3, 67, 67).to(torch.float16, memory_format=layout).requires_grad_()
    assert_matches_cpu(lambda x, y: F.smooth_l1_loss(x, y, reduction="sum"), x, noise(3, 3, 67, 67), sums=True)


def test_certain_predictions_have_a_bounded_loss():
    x, y = torch.tensor([0.0, 0.0, 1.0, 1.0], requires_grad=True), torch.tensor([0.0, 1.0, 0.0, 1.0])
    assert_matches_cpu(F.binary_cross_entropy, x, y, reduction="none")


def test_mean_is_fused():
    x = noise(1000).to("vk")
    with counting() as counts:
        F.mse_loss(x, x)
    assert counts["dispatches"] == 1


@pytest.mark.parametrize("value", [-0.1, 1.1, torch.nan])
def test_a_probability_out_of_range_is_reported(value):
    good, bad = torch.tensor([0.5, 0.5]).vk(), torch.tensor([0.5, value]).vk()
    with pytest.raises(RuntimeError, match="input should be between 0 and 1"):
        F.binary_cross_entropy(bad, good).cpu()
    with pytest.raises(RuntimeError, match="target should be between 0 and 1"):
        F.binary_cross_entropy(good, bad).cpu()
