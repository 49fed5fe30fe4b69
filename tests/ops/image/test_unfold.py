import pytest
import torch
import torch.nn.functional as F

from tests.support import assert_matches_cpu, noise


@pytest.mark.parametrize("window", [((2, 3), 1, 0, 1), (3, 2, (1, 2), 2), (2, 1, 0, 3), (4, 1, 0, 4)], ids=str)
@pytest.mark.parametrize("batch", [(), (2,), (0,)], ids=str)
def test_fold_adds_up_overlapping_patches(window, batch):
    columns = F.unfold(noise(*batch, 3, 8, 12), *window)
    assert_matches_cpu(F.fold, torch.randn_like(columns).requires_grad_(), (8, 12), *window, sums=True)


@pytest.mark.parametrize(("size", "step"), [(40, 16), (3, 7), (1, 1), (200, 1), (7, 2), (190, 3)])
def test_unfold_backward_for_overlapping_and_sparse_windows(size, step):
    assert_matches_cpu(lambda x: x.unfold(1, size, step).clone(), noise(2, 200, 3).requires_grad_(), exact=True)


def test_columns_that_do_not_fit_the_image_are_refused():
    with pytest.raises(RuntimeError, match="sliding blocks"):
        F.fold(noise(1, 4, 5).to("vk"), (3, 3), 2)


@pytest.mark.parametrize("dtype", [torch.bool, torch.uint8, torch.int64], ids=str)
def test_windows_of_integers_add_up_exactly(dtype):
    windows = torch.randint(2 if dtype == torch.bool else 2**62, (3, 5, 4)).to(dtype)
    assert_matches_cpu(torch.ops.aten.unfold_backward, windows, [3, 12], 1, 4, 2)
