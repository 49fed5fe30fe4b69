import pytest
import torch

from tests.support import assert_matches_cpu, noise


@pytest.mark.parametrize("reduction", ["sum", "mean", "max", "prod"])
def test_empty_and_long_segments(reduction):
    data, lengths = 1 + noise(2, 700, 3) / 50, torch.tensor([[0, 690, 1, 9], [350, 0, 350, 0]])
    assert_matches_cpu(torch.segment_reduce, data.requires_grad_(), reduction, lengths=lengths, axis=1, sums=True)


def test_offsets_may_leave_out_both_ends():
    assert_matches_cpu(torch.segment_reduce, noise(9).requires_grad_(), "min", offsets=torch.tensor([2, 2, 5, 7]))


@pytest.mark.parametrize("lengths", [[2, 2], [4, -1]], ids=str)
def test_impossible_lengths_are_reported(lengths):
    with pytest.raises(RuntimeError, match="lengths must not be negative"):
        torch.segment_reduce(noise(3).vk(), "sum", lengths=torch.tensor(lengths).vk()).cpu()
