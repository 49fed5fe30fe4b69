import pytest
import torch
import torch.nn.functional as F

from tests.support import assert_matches_cpu, noise

CLASSES = 300  # More than a group has threads.


@pytest.mark.parametrize("p", [1, 2])
def test_one_label(p):
    scores, labels = noise(5, CLASSES).requires_grad_(), torch.randint(CLASSES, (5,))
    assert_matches_cpu(F.multi_margin_loss, scores, labels, p, 0.7, torch.rand(CLASSES), reduction="none", sums=True)


def test_lists_of_labels_end_at_minus_one_and_may_repeat():
    labels = torch.randint(CLASSES, (4, CLASSES))
    labels[0, 0] = labels[1, 3] = labels[2, 140] = -1
    assert_matches_cpu(F.multilabel_margin_loss, noise(4, CLASSES).requires_grad_(), labels, sums=True)


def test_a_label_out_of_range_is_reported():
    with pytest.raises(IndexError, match="multi_margin_loss"):
        F.multi_margin_loss(noise(2, 3).vk(), torch.tensor([0, 3]).vk()).cpu()
    with pytest.raises(IndexError, match="multilabel_margin_loss"):
        F.multilabel_margin_loss(noise(3).vk(), torch.tensor([0, 3, -1]).vk()).cpu()
