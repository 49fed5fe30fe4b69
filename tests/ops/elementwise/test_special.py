import torch

from tests.support import assert_matches_cpu


def test_kaiser_window():
    assert_matches_cpu(lambda like: torch.kaiser_window(33, True, 7.5, device=like.device), torch.empty(0))
