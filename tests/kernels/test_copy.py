import itertools

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support import assert_close, assert_matches_cpu, counting, noise, to_device

DTYPES = [
    torch.bool,
    *(torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64, torch.uint16, torch.uint32, torch.uint64),
    *(torch.float16, torch.bfloat16, torch.float32, torch.float64, torch.complex32, torch.complex64, torch.complex128),
]
DIRECTIONS = [("cpu", "vk"), ("vk", "cpu"), ("vk", "vk")]


def needs(*dtypes):
    if any(dtype.to_real() == torch.float64 for dtype in dtypes) and not torch.ops.torch_vk.has_float64():
        pytest.skip("the device has no float64")


def storage_bytes(tensor):
    return torch.empty(0, dtype=torch.uint8, device=tensor.device).set_(tensor.untyped_storage()).cpu()


def check_copy(target, source, directions=DIRECTIONS):
    """Compares the target's whole storage, so that a write into a gap shows."""
    expected = to_device(target, "cpu").copy_(source)
    for source_device, target_device in directions:
        actual = to_device(target, target_device).copy_(to_device(source, source_device))
        assert_close(*(storage_bytes(t).view(target.dtype) for t in (actual, expected)), exact=True)


@pytest.mark.parametrize("source_dtype", DTYPES, ids=str)
def test_converts_between_all_dtypes(source_dtype, request):
    needs(source_dtype)
    values = torch.tensor([0, 1, 2.5, 0.3, 7.9, 100, 127, 3, 1e-3]).to(source_dtype)
    has_float64 = torch.ops.torch_vk.has_float64()
    # Each pair is a kernel to compile, so without --full a source takes every third target.
    targets = DTYPES if request.config.getoption("--full") else DTYPES[DTYPES.index(source_dtype) % 3 :: 3]
    for dtype in targets:
        if has_float64 or dtype.to_real() != torch.float64:
            actual = values.to("vk").to(dtype)
            assert torch.equal(storage_bytes(actual), storage_bytes(values.to(dtype))), dtype


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_halves_round_to_nearest_even(dtype):
    ties = [1 + 2**-11, 1 + 3 * 2**-11, 1 + 2**-8, 1 + 3 * 2**-8]
    extremes = [65519.0, 65520.0, 3.4e38, 2**-24, 2**-25, 3 * 2**-25, torch.inf, torch.nan]
    x = torch.tensor(ties + extremes)
    assert_matches_cpu(lambda t: t.to(dtype), torch.cat([x, -x]), exact=True)


def test_wide_integers_wrap_and_stay_exact():
    x = torch.tensor([2**24 + 1, -(2**31) - 9, 2**45 + 3, -(2**60) - 1, -1, 256])
    for dtype in (torch.int32, torch.uint8, torch.bool, torch.float32):
        assert_matches_cpu(torch.Tensor.to, x, dtype, exact=True)


def test_copies_keep_the_bits_of_nans():
    bits = torch.tensor([0x7FA00001, -1, 1], dtype=torch.int32)
    assert torch.equal(bits.view(torch.float32).to("vk").clone().cpu().view(torch.int32), bits)


@pytest.mark.parametrize("dtype", [torch.float64, torch.complex128, torch.float8_e4m3fn], ids=str)
def test_the_host_converts_what_the_device_may_not(dtype):
    check_copy(noise(3, 5).t(), noise(5, 3).to(dtype), DIRECTIONS[:2])


def test_gaps_of_equally_strided_views_are_left_alone():
    check_copy(noise(5, 9)[:, 1::3], noise(5, 9)[:, 1::3])


@pytest.mark.parametrize("dtype", [torch.bool, torch.uint8, torch.float16])
def test_small_elements_at_odd_offsets(dtype):
    check_copy(noise(19, dtype=dtype)[3:10], noise(19, dtype=dtype)[5:12])


def test_an_asynchronous_upload_outlives_its_source():
    uploads = []
    for start in range(0, 1200, 50):
        uploads.append(torch.arange(start, start + 50).to("vk", non_blocking=True))
        torch.full((50,), -1)
    assert torch.equal(torch.cat(uploads).cpu(), torch.arange(1200))


def test_lazy_bits_of_both_sides():
    views = (torch.detach, torch.conj, torch._neg_view, lambda t: t.conj()._neg_view())
    for target_view, source_view in itertools.product(views, views):
        check_copy(target_view(noise(3, 4, dtype=torch.cfloat)), source_view(noise(4, 3, dtype=torch.cfloat).t()))
    check_copy(noise(3), noise(3, dtype=torch.cfloat).conj().imag)
    assert torch.tensor(1 + 2j).to("vk").conj().item() == 1 - 2j


@pytest.mark.parametrize(
    ("source_dtype", "dtype"),
    [
        *((dtype, dtype) for dtype in (torch.uint8, torch.float16, torch.float32, torch.int64)),
        (torch.float32, torch.bfloat16),
        (torch.uint8, torch.float32),
        (torch.float16, torch.complex128),
    ],
    ids=str,
)
def test_transposes_in_tiles(source_dtype, dtype):
    needs(dtype)
    for rows, columns in (
        (64, 64),
        (136, 200),
        (67, 131),
        (3, 2400),
        (2400, 3),
        (2, 5001),
        (5001, 2),
        (24, 344),
        (49, 72),
    ):
        check_copy(noise(2, rows, columns, dtype=dtype), noise(2, columns, rows, dtype=source_dtype).mT, DIRECTIONS[2:])


def test_transposes_among_other_dimensions_and_gaps():
    source = noise(3, 2, 41, 3, 50)[:, :, 1:, ::2, 2:].permute(3, 0, 4, 1, 2)
    check_copy(noise(2, 4, 48, 2, 44)[:, 1:, :, :, :40], source)


@st.composite
def views(draw, shape, dtype, broadcasts=False):
    """A tensor of `shape`, permuted and sliced out of a larger one."""
    sizes = [1 if broadcasts and draw(st.integers(0, 4)) == 0 else size for size in shape]
    order = draw(st.permutations(range(len(shape))))
    cuts = [draw(st.sampled_from([(0, 1), (0, 1), (1, 1), (0, 2), (3, 2)])) for _ in shape]
    base = noise(*(cuts[dim][0] + sizes[dim] * cuts[dim][1] for dim in order), dtype=dtype)
    base = base.permute([order.index(dim) for dim in range(len(shape))])
    return base[tuple(slice(start, None, step) for start, step in cuts)]


@settings(max_examples=120, derandomize=True, deadline=None, database=None)
@given(st.data())
def test_random_views_copy_as_on_the_cpu(data):
    shape = data.draw(
        st.lists(st.sampled_from([1, 2, 3, 4, 0]), max_size=6) | st.lists(st.sampled_from([1, 8, 33, 40]), max_size=3)
    )
    pairs = [(torch.float32, torch.float32), (torch.uint8, torch.uint8), (torch.float16, torch.float32)]
    target_dtype, source_dtype = data.draw(st.sampled_from([*pairs, (torch.complex128, torch.complex128)]))
    check_copy(data.draw(views(shape, target_dtype)), data.draw(views(shape, source_dtype, broadcasts=True)))


def test_views_share_memory_and_launch_nothing():
    x = torch.zeros(4, 6).to("vk")
    with counting() as counts:
        windows = x.view(2, 12).t().unfold(0, 2, 5)
        pairs = torch.view_as_complex(x.view(4, 3, 2))
    assert counts["dispatches"] == 0
    windows.fill_(3)
    assert x.cpu().count_nonzero() == windows.numel()
    assert pairs[0, 0].item() == 3 + 3j


@pytest.mark.parametrize("direction", DIRECTIONS, ids=str)
def test_bad_copies_are_refused(direction):
    source, target = (torch.zeros(3).to(device) for device in direction)
    with pytest.raises(RuntimeError, match=r"size|shape"):
        target.copy_(source[:2])
    with pytest.raises(RuntimeError, match="more than one element of the written-to tensor"):
        target[:1].expand(3).copy_(source)


def test_a_copy_onto_part_of_its_source_is_refused():
    x = noise(8).to("vk")
    with pytest.raises(RuntimeError, match="refer to a single memory location"):
        x[1:].copy_(x[:-1])


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_fill_writes_only_its_view(dtype):
    base = torch.ones(5, 7, dtype=dtype)
    actual, value = base.to("vk"), 2.5 - 3j if dtype.is_complex else 101
    for tensor in (base, actual):
        tensor[1:, ::2].fill_(value)
        tensor[0].zero_()
    assert torch.equal(storage_bytes(actual), storage_bytes(base))


def test_fill_through_lazy_bits_expansions_and_its_own_element():
    def fill(z, x):
        z[0].conj().fill_(1 + 2j)
        z[1].conj().imag.fill_(-4)
        x[0, :1].expand(3).fill_(5)
        x[1].fill_(x[1, 1])
        return z, x

    assert_matches_cpu(fill, noise(2, 3, dtype=torch.cfloat), noise(3, 3), exact=True)


def test_fill_refuses_a_number_that_overflows():
    with pytest.raises(RuntimeError, match="overflow"):
        torch.zeros(2, dtype=torch.int8).to("vk").fill_(300)


def test_resize_keeps_the_elements_and_the_views():
    x = torch.arange(6.0).to("vk")
    view = x[2:4]
    x.resize_(50, 40)
    view.fill_(-1)
    assert x[0, :6].tolist() == [0, 1, -1, -1, 4, 5]
    assert x.resize_(2, 3, 4, 5, memory_format=torch.channels_last).stride() == (60, 1, 15, 3)
    assert x.resize_(2).tolist() == [0, 1]


def test_set_shares_and_grows_a_storage():
    x, y = torch.arange(6.0).to("vk"), torch.empty(0, device="vk")
    assert y.set_(x).is_set_to(x)
    assert y.set_(x.untyped_storage(), 1, (2, 2), (1, 3)).tolist() == [[1, 4], [2, 5]]
    assert y.set_(x.untyped_storage(), 4, (8,))[:2].tolist() == [4, 5]
    assert x.untyped_storage().nbytes() == 48
    assert y.set_().shape == (0,)
    with pytest.raises(RuntimeError, match="device"):
        y.set_(torch.zeros(2).untyped_storage())


def test_a_lazy_clone_keeps_the_layout_and_shares_no_writes():
    def clone_then_write(x):
        view = x[1:, ::2]
        twin = view._lazy_clone()
        assert (twin.stride(), twin.storage_offset()) == (view.stride(), view.storage_offset())
        return twin.add_(1), x.mul_(2)

    assert_matches_cpu(clone_then_write, torch.randn(3, 6), exact=True)


def test_a_float_that_an_integer_cannot_hold_converts_alike_on_every_device():
    x = torch.tensor([float("nan"), float("inf"), -1e30, -2.5], device="vk")
    for dtype in (torch.int32, torch.int64):
        assert x.to(dtype).tolist() == [torch.iinfo(dtype).min] * 3 + [-2]
