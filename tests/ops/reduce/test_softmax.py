import pytest
import torch

from tests.support import assert_close, assert_matches_cpu, noise


@pytest.mark.parametrize(
    "softmax", [torch.softmax, torch.log_softmax, torch.ops.aten._safe_softmax], ids=lambda f: f.__name__
)
def test_masked_and_extreme_rows(softmax):
    nan, inf, low = torch.nan, torch.inf, torch.finfo(torch.float32).min
    rows = [[-inf, 1, -inf], [-inf] * 3, [low] * 3, [low, -inf, 2], [1, inf, 0], [1, nan, 0], [1e8, 1e8, -1e8]]
    assert_matches_cpu(softmax, torch.tensor(rows), 1)


def test_result_dtype():
    x = noise(5, 67, dtype=torch.bfloat16).requires_grad_()
    assert_matches_cpu(lambda x: x.softmax(1, dtype=torch.float32), x, sums=True)


def test_half_to_float():
    x = noise(5, 67, dtype=torch.float16)
    assert_close(torch._softmax(x.to("vk"), 1, True), x.float().softmax(1))


def test_masked_softmax():
    scores, mask = torch.randn(2, 3, 4, 4), torch.rand(2, 3, 4, 4) < 0.3
    mask[..., 0] = False
    assert_matches_cpu(torch._masked_softmax, scores, mask[0, 0], 3, 0)
    assert_matches_cpu(torch._masked_softmax, scores, mask[:, 0, 0], 3, 1)
    assert_matches_cpu(torch._masked_softmax, scores.requires_grad_(), mask, 3, 2)
