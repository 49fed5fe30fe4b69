import pytest
import torch
import torch.nn.functional as F

from tests.support import assert_matches_cpu, noise


@pytest.mark.parametrize("mode", ["reflect", "replicate"])
@pytest.mark.parametrize(
    ("shape", "padding"),
    [
        ((2, 3, 50), (20, 31)),
        ((3, 50), (-4, 6)),
        ((0, 3, 5), (1, 1)),
        ((2, 3, 6, 6), (0, 0, 0, 0)),
        ((8, 30, 40, 38), (3, 3, 2, 5)),
        ((2, 3, 4, 5, 6), (1, 2, 3, 0, -1, 2)),
    ],
    ids=str,
)
def test_pads_and_crops(mode, shape, padding):
    assert_matches_cpu(F.pad, noise(*shape).requires_grad_(), padding, mode, exact=True)


@pytest.mark.parametrize("mode", ["reflect", "replicate"])
@pytest.mark.parametrize("dtype", [torch.int64, torch.float16, torch.complex64])
def test_keeps_channels_last(mode, dtype):
    x = noise(2, 8, 5, 6, dtype=dtype).to(memory_format=torch.channels_last).requires_grad_(dtype != torch.int64)
    assert_matches_cpu(F.pad, x, (1, 2, 1, 1), mode, exact=True)
    assert F.pad(x.to("vk"), (1, 2, 1, 1), mode).stride() == F.pad(x, (1, 2, 1, 1), mode).stride()


def test_reflection_longer_than_the_input_is_refused():
    with pytest.raises(RuntimeError, match="Padding size should be less than the corresponding input dimension"):
        F.pad(noise(1, 2, 3).to("vk"), (3, 0), "reflect")


@pytest.mark.parametrize("mode", ["reflect", "replicate"])
def test_a_long_signal(mode):
    for padding in ((200, 3), (0, 1), (16_383, 16_383)):
        assert_matches_cpu(F.pad, noise(2, 1, 16_384).requires_grad_(), padding, mode, sums=True)
