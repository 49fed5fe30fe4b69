import pytest
import torch
from torchvision import ops

from tests.support import assert_matches_cpu, needs_dtype, noise


def boxes(count, side):
    corners = torch.rand(count, 2) * side
    return torch.cat([corners, corners + torch.rand(count, 2) * side / 2], 1)


def regions(count, images, side):
    """Some leave the image, one is empty and one is far larger."""
    placed = boxes(count, side) - side / 8
    placed[:2] = torch.tensor([[3, 3, 3, 3], [-side, -side, 3 * side, 3 * side]])
    return torch.cat([torch.randint(images, (count, 1)), placed], 1)


@pytest.mark.parametrize("count", [0, 1, 33, 2100])
@pytest.mark.parametrize("threshold", [0.0, 0.5])
def test_nms(count, threshold):
    assert_matches_cpu(ops.nms, boxes(count, 100), torch.randint(50, (count,)).float(), threshold)


def test_nms_keeps_every_other_box_of_a_chain():
    starts = torch.arange(1100.0).unsqueeze(1)
    chain = torch.tensor([0, 0, 3, 1.0]) + starts * torch.tensor([1, 0, 1, 0])
    assert ops.nms(chain.vk(), -starts.squeeze().vk(), 0.4).tolist() == list(range(0, 1100, 2))
    assert_matches_cpu(ops.nms, chain, -starts.squeeze(), 0.5)  # Exactly the overlap of neighbours.


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
@pytest.mark.parametrize(("samples", "aligned"), [(-1, False), (-1, True), (2, False), (3, True)])
def test_roi_align(samples, aligned, dtype):
    needs_dtype(dtype)
    images = noise(2, 17, 19, 21, dtype=dtype).to(memory_format=torch.channels_last).requires_grad_()
    assert_matches_cpu(ops.roi_align, images, regions(9, 2, 40).to(dtype), (3, 4), 0.5, samples, aligned, sums=True)


@pytest.mark.parametrize("count", [0, 1100])
def test_roi_align_of_no_regions_and_of_many(count):
    images = noise(2, 1, 9, 9).requires_grad_()
    assert_matches_cpu(ops.roi_align, images, regions(1100, 2, 9)[:count], 2, sums=True)


@pytest.mark.parametrize("pool", [ops.roi_pool, ops.ps_roi_pool, ops.ps_roi_align])
@pytest.mark.parametrize("count", [0, 9])
def test_other_poolings(pool, count):
    places = regions(9, 2, 40)
    places[0, 3:] += 2  # torchvision's ps_roi_align divides by an empty region's area.
    assert_matches_cpu(pool, noise(2, 12, 19, 21).requires_grad_(), places[:count], (3, 2), 0.5, sums=True)


@pytest.mark.parametrize("masked", [False, True])
def test_deform_conv2d(masked):
    x, offset, weight, bias = noise(2, 6, 7, 9), noise(2, 3 * 6 * 2, 4, 7) * 2, noise(4, 3, 3, 2), noise(4)
    offset[0] = 0  # As layers start. The gradient then comes from the pixels after the point.
    operands = [t.requires_grad_() for t in (x, offset, weight, bias)]
    mask = torch.rand(2, 3 * 6, 4, 7, requires_grad=True) if masked else None
    assert_matches_cpu(ops.deform_conv2d, *operands, (2, 1), (1, 0), (1, 2), mask, sums=True)


def test_autocast_keeps_the_boxes_in_float32():
    images, places = noise(1, 2, 9, 9, dtype=torch.bfloat16), regions(5, 1, 9)
    with torch.autocast("vk", torch.bfloat16):
        pooled = ops.roi_align(images.vk(), places.vk(), 2)
    torch.testing.assert_close(pooled.cpu(), ops.roi_align(images.float(), places, 2).bfloat16())


def test_a_region_of_a_missing_image_is_reported():
    with pytest.raises(IndexError, match="roi_align"):
        ops.roi_align(noise(1, 2, 9, 9).vk(), torch.tensor([[1, 0, 0, 4, 4.0]]).vk(), 2).cpu()
