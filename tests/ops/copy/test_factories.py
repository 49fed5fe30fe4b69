import pytest
import torch

from tests.support import assert_matches_cpu, needs_dtype, noise


def check_factory(factory, *args, dtype, exact=False, **kwargs):
    """Also into a strided `out=`."""
    needs_dtype(dtype)
    shape = factory(*args, dtype=dtype, **kwargs).shape

    def make(frame):
        factory(*args, **kwargs, out=frame[..., 1])
        return factory(*args, **kwargs, dtype=frame.dtype, device=frame.device), frame

    assert_matches_cpu(make, torch.zeros(*shape, 2, dtype=dtype), exact=exact)


@pytest.mark.parametrize(
    ("args", "dtype"),
    [
        ((1030,), torch.int64),
        ((2**60 + 1, 2**60 - 50, -7), torch.int64),
        ((250, 0, -3), torch.uint8),
        ((5, 5), torch.int32),
        ((0, 300), torch.bfloat16),
        ((-3, 9, 0.25), torch.float32),
        ((-3, 9, 0.25), torch.float64),
    ],
)
def test_arange_is_exact(args, dtype):
    check_factory(torch.arange, *args, dtype=dtype, exact=True)


def test_arange_rounds_each_term_once():
    ours = torch.arange(-1000, 1000, 0.1, device="vk").cpu()
    torch.testing.assert_close(ours, torch.arange(-1000, 1000, 0.1, dtype=torch.float64).float(), rtol=2e-7, atol=1e-10)


@pytest.mark.parametrize("dtype", [torch.float32, torch.int32])
def test_range_includes_its_end(dtype):
    check_factory(torch.range, 2, 14, 3, dtype=dtype, exact=True)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.float64, torch.complex64, torch.int32])
@pytest.mark.parametrize("steps", [0, 1, 2, 38])
def test_linspace(steps, dtype):
    check_factory(torch.linspace, -2, 7 + 3j if dtype.is_complex else 7, steps, dtype=dtype)


def test_linspace_hits_both_ends():
    assert torch.linspace(0.1, 0.7, 1001, device="vk")[::1000].tolist() == torch.tensor([0.1, 0.7]).tolist()


@pytest.mark.parametrize("dtype", [torch.float32, torch.complex64, torch.int64])
def test_logspace(dtype):
    check_factory(torch.logspace, 0, 5, 11, base=3, dtype=dtype)


@pytest.mark.parametrize("sizes", [(0,), (5,), (3, 7), (7, 3)])
def test_eye(sizes):
    check_factory(torch.eye, *sizes, dtype=torch.float32, exact=True)


@pytest.mark.parametrize("diagonal", [-(2**62), -5, 0, 3, 2**62])
def test_triangles_take_any_diagonal(diagonal):
    assert_matches_cpu(lambda x: (x.tril(diagonal), x.mT.triu(diagonal)), noise(2, 9, 16), exact=True)


def test_bad_ranges_are_refused():
    with pytest.raises(RuntimeError, match="step must be nonzero"):
        torch.arange(0, 1, 0, device="vk")
    with pytest.raises(RuntimeError, match="greater or equal to 0"):
        torch.eye(-1, device="vk")


@pytest.mark.parametrize("args", [(5, 3, 0), (3, 6, 2), (4, 4, -1), (0, 3, 0)])
@pytest.mark.parametrize("indices", [torch.tril_indices, torch.triu_indices])
def test_indices_of_triangles(indices, args):
    assert_matches_cpu(lambda like: indices(*args, dtype=like.dtype, device=like.device), torch.empty(0).int())
