import pytest
import torch
import torch.nn.functional as F

from tests.support import assert_matches_cpu, noise

# A row of one element has no gradient, but the CPU leaves its rounding error over sqrt(eps).


def test_half_input_with_float_parameters():
    operands = noise(5, 24, dtype=torch.float16), noise(24), noise(24)
    assert_matches_cpu(lambda x, w, b: F.layer_norm(x, (24,), w, b), *(t.requires_grad_() for t in operands), sums=True)


@pytest.mark.parametrize("shape", [(300, 200), (270, 131)], ids=str)
def test_rms_norm_of_many_rows(shape):
    x, weight = noise(*shape).requires_grad_(), noise(shape[1]).requires_grad_()
    assert_matches_cpu(F.rms_norm, x, shape[1:], weight, sums=True)


def test_statistics_survive_a_large_mean():
    x = noise(4, 3000) + 1000
    # The mean itself is only known to a few of float32's steps at 1000, which are 6e-5.
    expected = F.layer_norm(x.double(), (3000,)).float()
    torch.testing.assert_close(F.layer_norm(x.to("vk"), (3000,)).cpu(), expected, rtol=0, atol=3e-4)
