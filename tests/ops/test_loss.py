import pytest
import torch
import torch.nn.functional as F

from tests.support import assert_matches_cpu, counting, noise, op_db_test

NAMES = "mse_loss", "l1_loss", "smooth_l1_loss", "huber_loss", "binary_cross_entropy"
test_op_db = op_db_test(*(f"nn.functional.{name}" for name in NAMES), sums=True)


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
