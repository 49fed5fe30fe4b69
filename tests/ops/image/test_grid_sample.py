import pytest
import torch
import torch.nn.functional as F

from tests.support import assert_matches_cpu, noise


@pytest.mark.parametrize("padding", ["zeros", "border", "reflection"])
@pytest.mark.parametrize(
    ("dims", "mode"), [(2, "nearest"), (2, "bilinear"), (2, "bicubic"), (3, "nearest"), (3, "bilinear")]
)
def test_points_inside_and_far_outside(dims, mode, padding):
    image = noise(2, *(3, 5, 7)[-dims:], 11).movedim(-1, 1).requires_grad_()
    grid = (noise(dims, 2, *(2, 9, 17)[-dims:]) * 1.5).movedim(0, -1).requires_grad_()
    for align_corners in (False, True):
        assert_matches_cpu(F.grid_sample, image, grid, mode, padding, align_corners, sums=True)


@pytest.mark.parametrize("padding", ["zeros", "border", "reflection"])
def test_points_on_pixels_edges_and_ties(padding):
    steps = torch.arange(-24, 25) / 8
    grid = torch.cartesian_prod(steps, steps).view(1, 49, 49, 2).requires_grad_()
    for image in (noise(1, 2, 4, 8), noise(1, 2, 5, 1)):
        for mode in ("nearest", "bilinear"):
            for align_corners in (False, True):
                assert_matches_cpu(F.grid_sample, image.requires_grad_(), grid, mode, padding, align_corners, sums=True)


def test_halves_are_sampled_in_float32():
    image, grid = (noise(*shape, dtype=torch.float16).requires_grad_() for shape in ((2, 3, 9, 8), (2, 5, 6, 2)))
    assert_matches_cpu(F.grid_sample, image, grid, align_corners=False, sums=True)


def test_huge_coordinates_are_outside():
    grid = torch.tensor([1e30, 0, 0, -3e9, 5e9, 5e9]).view(1, 1, 3, 2)
    for padding in ("zeros", "border"):
        assert_matches_cpu(F.grid_sample, noise(1, 2, 3, 3), grid, "bilinear", padding, False)


@pytest.mark.parametrize("dims", [2, 3])
def test_positions_are_rounded_as_on_the_cpu(dims):
    stripes = (torch.arange(456.0) % 2).view(*[1] * (dims + 1), -1)
    grid = F.pad(torch.linspace(-0.99, 0.99, 5000)[:, None], (0, dims - 1)).view(*[1] * dims, -1, dims)
    assert_matches_cpu(lambda x, grid: F.grid_sample(x, grid, align_corners=False) * 100, stripes, grid)
