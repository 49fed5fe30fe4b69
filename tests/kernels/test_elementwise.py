"""Every way in which the elementwise kernel reads and writes memory."""

import pytest
import torch

from tests.support import assert_matches_cpu, counting, needs_dtype, noise, to_device

LAYOUTS = {
    "vectors": lambda make: (make(4, 1024), make(4, 1024)),
    "tail": lambda make: (make(4099), make(4099)),
    "shorter than a vector": lambda make: (make(3), make(3)),
    "no dimensions": lambda make: (make(), make()),
    "empty": lambda make: (make(0, 3), make(3)),
    "unaligned": lambda make: (make(1030)[1:-5], make(1030)[3:-3]),
    "row broadcast": lambda make: (make(37, 48), make(48)),
    "column broadcast": lambda make: (make(37, 48), make(37, 1)),
    "odd rows": lambda make: (make(37, 21), make(37, 1)),
    "one value": lambda make: (make(1027), make()),
    "padded rows": lambda make: (make(9, 48)[:, :32], make(9, 35)[:, :32]),
    "transposed": lambda make: (make(33, 65), make(65, 33).t()),
    "large and transposed": lambda make: (make(3, 131, 168), make(3, 168, 131).mT),
    "transposed in one vector": lambda make: (make(8, 8200), make(8200, 8).t()),
    "stepped": lambda make: (make(2100)[::2], make(3150)[::3]),
    "channels last": lambda make: (make(2, 5, 3, 16).permute(0, 3, 1, 2), make(16, 1, 1)),
    "rank 7": lambda make: (make(*[2, 1] * 3, 8), make(*[1, 3] * 3, 1)),
    "rank 12": lambda make: (make(*[2, 1] * 6), make(*[1, 2] * 6)),
}


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.uint8])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_layout_gives_the_values_and_strides_of_the_cpu_in_one_dispatch(layout, dtype):
    a, b = LAYOUTS[layout](lambda *shape: noise(*shape, dtype=dtype))
    operands = to_device(a), to_device(b)
    with counting() as counts:
        product = torch.mul(*operands)
    assert counts["dispatches"] == min(product.numel(), 1)
    assert product.stride() == (a * b).stride()
    assert torch.equal(product.cpu(), a * b)


@pytest.mark.parametrize("part", [slice(0, 1027), slice(3, 1027), slice(1, None, 2)])
@pytest.mark.parametrize("dtype", [torch.float16, torch.bool])
def test_writing_to_a_view_leaves_its_surroundings(part, dtype):
    def invert(base):
        base[part].logical_not_()
        return base

    assert_matches_cpu(invert, noise(1100, dtype=dtype), exact=True)


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (torch.bool, torch.float16),
        (torch.uint8, torch.int8),
        (torch.int64, torch.float32),
        (torch.float16, torch.bfloat16),
        (torch.float32, torch.float64),
        (torch.int16, torch.complex64),
    ],
)
def test_mixed_dtypes_are_promoted(first, second):
    needs_dtype(second)
    assert_matches_cpu(torch.add, noise(67, dtype=first), noise(67, dtype=second), exact=True)


def test_operands_are_rounded_to_the_common_dtype_first():
    assert_matches_cpu(torch.add, torch.tensor([2049]).int(), torch.tensor([-2048.0]).half(), exact=True)
    assert_matches_cpu(torch.eq, torch.tensor([2049, 2050]), torch.tensor([2048.0, 2048.0]).half(), exact=True)
    assert (torch.tensor([0.1], dtype=torch.bfloat16, device="vk") == 0.1).item()


@pytest.mark.parametrize(("dtype", "out"), [(torch.uint8, torch.int64), (torch.bfloat16, torch.float32)])
def test_result_is_rounded_or_wrapped_before_it_takes_the_dtype_of_out(dtype, out):
    a = torch.arange(200).to(dtype)
    ours = torch.mul(a.to("vk"), a.to("vk"), out=torch.empty(0, dtype=out, device="vk"))
    assert torch.equal(ours.cpu(), (a * a).to(out))


@pytest.mark.parametrize("dtype", [torch.float32, torch.int64, torch.complex64])
def test_a_number_on_the_cpu_may_stand_on_either_side(dtype):
    three = torch.tensor(3)
    assert_matches_cpu(lambda x: (x - three, three - x, x * 2.5, 2 - x), noise(19, dtype=dtype), exact=True)


def test_a_number_beside_halves_keeps_its_range():
    assert_matches_cpu(lambda x: (x * 1e5, x / 1e5), torch.tensor([1e-3, 0.5]).half())


def test_sizes_and_numbers_do_not_make_new_variants():
    torch.ones(8, device="vk").add(1, alpha=2)
    with counting() as counts:
        for size in (2, 9, 1000, 70001):
            torch.ones(size, device="vk").add(size, alpha=size)
    assert counts["compiles"] == 0


def test_bad_operands_are_refused():
    x = torch.ones(4, device="vk")
    with pytest.raises(RuntimeError, match="same device"):
        x + torch.ones(4)
    with pytest.raises(RuntimeError, match="single memory location"):
        x[1:].add_(x[:-1])
    with pytest.raises(RuntimeError, match="can't be cast"):
        x.long().mul_(x)
    with pytest.raises(NotImplementedError, match="\"bitwise_and\" not implemented for 'Float'"):
        x & x


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.int64, torch.bool, torch.complex64])
def test_tensors_print_as_on_the_cpu(dtype):
    for tensor in (noise(2, 3, dtype=dtype), noise(40, 40, dtype=dtype)):
        assert "".join(repr(tensor.to("vk")).split()).replace(",device='vk:0'", "") == "".join(repr(tensor).split())
