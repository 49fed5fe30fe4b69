import pytest
import torch
import torch.nn.functional as F

from tests.support import assert_matches_cpu, noise


@pytest.mark.parametrize("reduction", ["none", "mean", "sum"])
@pytest.mark.parametrize("shape", [(3001, 5), (3, 5, 31, 29), (0, 5)], ids=str)
def test_weights_and_ignored_targets(shape, reduction):
    def loss(x, target, weight):
        # The CPU's backward refuses channels-last images.
        return F.nll_loss(x.contiguous() if x.is_cpu else x, target, weight, ignore_index=2, reduction=reduction)

    x = noise(*shape).movedim(1, -1).contiguous().movedim(-1, 1).requires_grad_()
    target = torch.randint(5, (shape[0], *shape[2:]))
    assert_matches_cpu(loss, x, target, torch.rand(5), sums=True)


def test_every_target_ignored():
    assert_matches_cpu(F.nll_loss, noise(4, 3).requires_grad_(), torch.full((4,), -100))


@pytest.mark.parametrize("target", [-1, 3, 2**32])
def test_target_out_of_range_is_reported(target):
    with pytest.raises(IndexError, match=f"nll_loss.*{target}"):
        F.nll_loss(noise(2, 3).to("vk"), torch.tensor([0, target]).to("vk")).item()


@pytest.mark.skipif(not hasattr(F, "linear_cross_entropy"), reason="needs PyTorch 2.13")
def test_a_chunked_loss_sums_half_types_in_float32():
    options = torch.nn.LinearCrossEntropyOptions(batch_chunk_size=2)
    x, weight = (noise(*shape, dtype=torch.bfloat16).requires_grad_() for shape in ((400, 8), (8, 8)))
    labels = torch.randint(8, (400,))
    assert_matches_cpu(F.linear_cross_entropy, x, weight, labels, reduction="sum", options=options, sums=True)
