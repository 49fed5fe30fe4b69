import pytest
import torch

from tests.support import assert_matches_cpu, counting, needs_dtype, noise

SPECIAL = [float("nan"), -float("nan"), float("inf"), -float("inf"), 0.0, -0.0, 1e-40, -1e-40]


def stable_topk(x, k, dim, largest):
    """The CPU's `topk` leaves the order of ties open, where the device's takes the earliest."""
    if x.is_cpu:
        return tuple(t.narrow(dim, 0, k) for t in x.sort(dim=dim, descending=largest, stable=True))
    return tuple(x.topk(k, dim, largest))


@pytest.mark.parametrize("descending", [False, True])
@pytest.mark.parametrize("dtype", [torch.half, torch.bfloat16, torch.float, torch.double])
def test_nan_is_largest_and_zeros_are_equal(dtype, descending):
    x = torch.tensor(SPECIAL * 3 + [1.0, -2.0])[torch.randperm(26)].to(dtype)
    assert_matches_cpu(torch.sort, x, stable=True, descending=descending, exact=True)


@pytest.mark.parametrize("dtype", [torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64])
def test_integers_sort_over_their_whole_range(dtype):
    low, high = torch.iinfo(dtype).min, torch.iinfo(dtype).max
    x = torch.cat([torch.randint(low, high, (60,), dtype=dtype), torch.tensor([high, low, high, 0], dtype=dtype)])
    for descending in (False, True):
        assert_matches_cpu(torch.sort, x[1:], stable=True, descending=descending)


@pytest.mark.parametrize(
    ("shape", "dim", "dtype"),
    [
        ((), 0, torch.float),
        ((3, 0), 1, torch.float),
        ((700, 1), 1, torch.bool),
        ((37, 5, 21), 1, torch.float),
        ((2, 2048), 1, torch.float),
        ((2049, 3), 0, torch.int32),
        ((2, 9001), 1, torch.int64),
        ((35_001,), 0, torch.bfloat16),
        ((90, 6001), 1, torch.int32),
        ((90, 6001), 1, torch.int64),
    ],
)
def test_sort_is_stable_at_every_length(shape, dim, dtype):
    x = noise(*shape, dtype=dtype).requires_grad_(dtype == torch.float)
    assert_matches_cpu(torch.sort, x, dim=dim, stable=True, exact=True)


@pytest.mark.parametrize("dtype", [torch.bool, torch.int8, torch.half, torch.float, torch.double, torch.int64], ids=str)
def test_many_elements_in_long_rows(dtype):
    needs_dtype(dtype)
    x = noise(3, 45_001 * dtype.itemsize, dtype=dtype)
    if dtype.is_floating_point:
        x[:, ::500][:, :80] = torch.tensor(SPECIAL * 10)
    for descending in (False, True):
        assert_matches_cpu(torch.sort, x, stable=True, descending=descending, exact=True)


@pytest.mark.parametrize("mask", [0, 0xFF, 0x1FFFF, 0x10_0000_0300, -(2**63) + 1], ids=hex)
def test_keys_that_differ_only_in_some_bytes(mask):
    x = torch.randint(-(2**63), 2**63 - 1, (2**15 + 3, 32)) & mask | 0x0100_0000
    x[-1, -1] ^= 1 << 48
    assert_matches_cpu(torch.sort, x, dim=0, stable=True)
    assert_matches_cpu(torch.sort, x[:-1].flatten(), stable=True)


@pytest.mark.parametrize(
    ("shape", "k", "dim"),
    [
        ((50, 8), 2, 1),
        ((9, 4), 0, 0),
        ((4100, 2), 1, 0),
        ((1, 128_000), 50, 1),
        ((2, 20_000), 3000, 1),
        ((3, 300_001), 3000, 1),
        ((300_001, 2), 20_000, 0),
    ],
)
def test_topk_takes_the_earliest_of_ties(shape, k, dim):
    x = (noise(*shape) * 50).round().requires_grad_()
    for largest in (True, False):
        assert_matches_cpu(stable_topk, x, k, dim, largest, exact=True)


def test_short_rows_sort_in_one_dispatch():
    x = noise(5, 1000).to("vk")
    with counting() as counts:
        x.sort()
    assert counts["dispatches"] == 1


def test_sort_writes_to_strided_outputs_and_to_its_own_input():
    def sort_into(x, indices):
        return torch.sort(x, dim=0, stable=True, out=(x, indices[:, ::2]))

    assert_matches_cpu(sort_into, noise(3000, 2), torch.zeros(3000, 4, dtype=torch.long), exact=True)


@pytest.mark.parametrize("keepdim", [False, True])
def test_kthvalue_and_mode(keepdim):
    assert_matches_cpu(torch.kthvalue, noise(3, 2500, 2).requires_grad_(), 1200, 1, keepdim, exact=True)

    def mode(x):
        values, indices = x.mode(0, keepdim)
        return values, x.gather(0, indices.view(1, -1))

    assert_matches_cpu(mode, noise(40, 30, dtype=torch.long))


def test_median_gives_the_first_nan_and_nanmedian_passes_over_it():
    x = noise(4, 9)
    x[1, 3] = x[1, 6] = x[2, 0] = float("nan")
    assert_matches_cpu(lambda x: (x.median(1), x.nanmedian(1), x.median(), x.nanmedian()), x, exact=True)
