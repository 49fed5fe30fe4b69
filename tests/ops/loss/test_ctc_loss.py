import pytest
import torch
import torch.nn.functional as F

from tests.support import assert_matches_cpu, needs_dtype, noise


def loss(logits, *args, **kwargs):
    return F.ctc_loss(logits.log_softmax(-1), *args, reduction="none", **kwargs)


@pytest.mark.parametrize("concatenated", [False, True])
def test_repeated_labels_and_ragged_lengths(concatenated):
    targets = torch.tensor([[1, 1, 2, 1], [3, 0, 3, 3], [0, 0, 0, 0], [1, 2, 3, 0]])
    lengths = [4, 3, 0, 1]
    if concatenated:
        targets = torch.cat([row[:length] for row, length in zip(targets, lengths, strict=True)]).int()
    assert_matches_cpu(loss, noise(9, 4, 5).requires_grad_(), targets, [9, 5, 7, 1], lengths, blank=4, sums=True)


@pytest.mark.parametrize("zero_infinity", [False, True])
def test_a_target_too_long_for_its_input(zero_infinity):
    logits, targets = noise(4, 2, 3).requires_grad_(zero_infinity), torch.tensor([[1, 1, 1], [1, 2, 1]])
    assert_matches_cpu(loss, logits, targets, [4, 4], [3, 3], zero_infinity=zero_infinity, sums=True)


def test_more_states_than_threads_and_more_steps_than_one_dispatch_takes():
    needs_dtype(torch.float64)  # In float32, thousands of steps cost the CPU's gradient three digits.
    logits, targets = noise(4200, 1, 4, dtype=torch.float64).requires_grad_(), torch.randint(1, 4, (1, 130))
    assert_matches_cpu(loss, logits, targets, [4200], [130])


def test_a_label_out_of_range_is_reported():
    with pytest.raises(IndexError, match="ctc_loss"):
        loss(noise(4, 1, 3).vk(), torch.tensor([[1, 3]]).vk(), [4], [2]).cpu()


def test_no_labels_at_all_and_no_steps():
    assert_matches_cpu(loss, noise(4, 2, 3).requires_grad_(), torch.zeros(2, 0, dtype=torch.long), [4, 0], [0, 0])
