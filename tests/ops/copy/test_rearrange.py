import pytest
import torch

from tests.support import assert_matches_cpu, counting, noise


@pytest.mark.parametrize("dtype", [torch.uint8, torch.float16, torch.float32, torch.complex64])
@pytest.mark.parametrize("sizes", [(16,), (16, 48), (3, 0, 5), (2, 700, 4, 6)])
def test_cat_moves_every_element_at_any_alignment(dtype, sizes):
    assert_matches_cpu(torch.cat, [noise(3, size, dtype=dtype) for size in sizes], 1, exact=True)


@pytest.mark.parametrize("dim", range(4))
def test_cat_takes_any_strides(dim):
    shape = (2, 4, 3, 8)
    tensors = [
        noise(*shape).to(memory_format=torch.channels_last),
        noise(4, 8, 6, 16)[::2, 1::2, ::2, ::2],
        noise(2, 4, 3, 17)[..., 1:9],
        noise(4, 1, 1).expand(shape),
        noise(0),
    ]
    assert_matches_cpu(torch.cat, tensors, dim, exact=True)


def test_cat_keeps_channels_last():
    tensors = [noise(2, channels, 3, 5).to(memory_format=torch.channels_last) for channels in (8, 4)]
    assert_matches_cpu(torch.cat, tensors, 1, exact=True)
    assert torch.cat([t.to("vk") for t in tensors], 1).stride() == torch.cat(tensors, 1).stride()


def test_cat_promotes_dtypes():
    tensors = [noise(2, 3, dtype=dtype) for dtype in (torch.bool, torch.float32, torch.int64, torch.float32)]
    assert_matches_cpu(torch.cat, tensors, 1, exact=True)


def test_cat_joins_many_tensors_in_few_dispatches():
    tensors = [noise(2, 1 + index % 7) for index in range(300)]
    moved = [tensor.to("vk") for tensor in tensors]
    with counting() as counts:
        joined = torch.cat(moved, 1)
    assert counts["dispatches"] <= 3
    assert torch.equal(joined.cpu(), torch.cat(tensors, 1))


def test_cat_names_both_devices():
    with pytest.raises(RuntimeError, match=r"cat: .*vk:0 and cpu"):
        torch.cat([noise(2).to("vk"), noise(2)])


@pytest.mark.parametrize("dtype", [torch.bool, torch.float16, torch.complex64])
@pytest.mark.parametrize("dims", [(0,), (-1,), (1, 2), (0, 2, 4)], ids=str)
def test_flip_reverses_any_dimensions(dtype, dims):
    x = noise(3, 5, 4, 7, 16, dtype=dtype)
    for view in (x, x[1:, :, :, ::2, 1:], x.transpose(1, 4)):
        assert_matches_cpu(torch.flip, view, dims, exact=True)
