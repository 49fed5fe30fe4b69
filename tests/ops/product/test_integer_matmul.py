"""PyTorch's products with weights of int4 and int8."""

import pytest
import torch
import torch.nn.functional as F

from tests.support import assert_close, assert_matches_cpu, counting, needs_dtype, noise, to_device
from tests.support.memory import settle

F16, BF16, F32 = torch.float16, torch.bfloat16, torch.float32


def bytes_of(*shape):
    return torch.randint(-128, 128, shape, dtype=torch.int8)


def pack_int4(codes, tiles=2):
    return torch._convert_weight_to_int4pack((codes[:, ::2] << 4 | codes[:, 1::2]).byte().vk(), tiles)


def assert_int8_product(x, weight, scales):
    """Against the formula, because the CPU's kernel takes only some strides and sizes."""
    actual = torch._weight_int8pack_mm(*map(to_device, (x, weight, scales)))
    assert_close(actual, (x.double() @ weight.double().t() * scales).to(x.dtype), sums=True)


# One row and a few take the matrix-vector engine, and more take tiles. The last two split their sums.
SHAPES = [(1, 48, 256), (3, 16, 128), (37, 80, 384), (1, 16, 1 << 17), (9, 16, 4096)]


@pytest.mark.parametrize("dtype", [F32, F16, BF16], ids=str)
def test_int8_weights(dtype):
    for m, n, k in SHAPES if dtype == F32 else SHAPES[1:3]:
        x, scales = noise(m, k, dtype=dtype), noise(n, dtype=dtype) / 64
        assert_matches_cpu(torch._weight_int8pack_mm, x, bytes_of(n, k), scales, sums=True)


@pytest.mark.parametrize("rows", [1, 9])
def test_int8_weights_of_any_size_and_strides(rows):
    x, scales = torch.full((rows, 48), torch.nan), noise(26)[::2]
    x[:, :37] = noise(rows, 37)
    for weight in bytes_of(13, 37), bytes_of(37, 13).t(), bytes_of(13, 48)[:, 3:40], bytes_of(13, 48)[:, :37]:
        assert_int8_product(x[:, :37], weight, scales)


@pytest.mark.parametrize(("m", "n", "k"), [(0, 8, 32), (5, 0, 32), (5, 8, 0)])
def test_packed_weights_with_an_empty_dimension(m, n, k):
    x, codes = noise(m, k), torch.zeros(n // 8, k // 32, 32, 1, dtype=torch.int32)
    assert_int8_product(x, bytes_of(n, k), noise(n))
    assert_close(torch._weight_int4pack_mm(x.vk(), codes.vk(), 32, noise(k // 32, n, 2).vk()), torch.zeros(m, n))


def test_int8_sums_may_pass_float16_before_they_are_scaled():
    x, weight = torch.full((16, 64), 100, dtype=F16), torch.full((16, 64), 127, dtype=torch.int8)
    assert_int8_product(x, weight, torch.full((16,), 2**-10, dtype=F16))


@pytest.mark.parametrize(("dtype", "group"), [(F32, 32), (F16, 64), (BF16, 128)], ids=str)
def test_int4_weights(dtype, group):
    for m, n, k in SHAPES if dtype == F32 else SHAPES[1:3]:
        codes, x = torch.randint(16, (n, k)).int(), noise(m, k, dtype=dtype)
        scales, packed = noise(k // group, n, 2, dtype=dtype), torch._convert_weight_to_int4pack_for_cpu(codes, 2)
        expected = torch._weight_int4pack_mm_for_cpu(x.float(), packed, group, scales.float())
        packed = pack_int4(codes, 4)
        assert packed.shape == (n // 8, k // 64, 32, 2)
        assert_close(torch._weight_int4pack_mm(x.vk(), packed, group, scales.vk()), expected.to(dtype), sums=True)


@pytest.mark.parametrize("dtype", [F32, torch.float64], ids=str)
@pytest.mark.parametrize("rows", [1, 9])
def test_int4_weights_off_their_alignment_with_scales_among_nans(rows, dtype):
    needs_dtype(dtype)
    codes, x, pool = torch.randint(16, (8, 96)), noise(rows, 96, dtype=dtype), torch.full((10, 2, 5), torch.nan)
    scales = pool[1:9, :, 1:4].normal_().permute(2, 0, 1)
    scale, zero = scales.double().repeat_interleave(32, 0).permute(2, 1, 0)
    packed = pack_int4(codes)
    shifted = F.pad(packed.flatten(), (1, 0))[1:].view_as(packed)
    actual = torch._weight_int4pack_mm(x.vk(), shifted, 32, to_device(scales))
    assert_close(actual, (x.double() @ ((codes - 8) * scale + zero).t()).to(dtype), sums=True)


@pytest.mark.parametrize("rows", [1, 9])
def test_packed_weights_are_never_expanded(rows):
    n, k = 4096, 128
    x, weight, scales = noise(rows, k).vk(), bytes_of(n, k).vk(), noise(k // 32, n, 2).vk()
    packed = pack_int4(torch.randint(16, (n, k)))
    for product, arguments in [
        (torch._weight_int8pack_mm, (weight, scales[0, :, 0])),
        (torch._weight_int4pack_mm, (packed, 32, scales)),
    ]:
        settle()
        with counting() as counts:
            out = product(x, *arguments)
        assert torch.vk.max_memory_allocated() == torch.vk.memory_allocated()
        assert counts["dispatches"] == 1
        del out


def ones(*shape, dtype=F32, device="vk"):
    return torch.ones(shape, dtype=dtype, device=device)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda: {"x": ones(2, 32, dtype=torch.int32)}, "the input to be .* Int"),
        (lambda: {"x": ones(32)}, r"the input to be a matrix, .* \[32\]"),
        (lambda: {"weight": ones(8, 32, dtype=torch.uint8)}, "the weights to be an int8 matrix, .* Byte"),
        (lambda: {"weight": ones(8, 16, dtype=torch.int8)}, r"with 16 columns.* \[2, 32\]"),
        (lambda: {"scales": ones(7)}, r"scales of shape \[8\].* \[7\]"),
        (lambda: {"scales": ones(8, dtype=torch.int32)}, "the scales to be .* Int"),
        (lambda: {"scales": ones(8, device="cpu")}, "same device"),
    ],
)
def test_malformed_int8_weights_are_named(change, message):
    arguments = {"x": ones(2, 32), "weight": ones(8, 32, dtype=torch.int8), "scales": ones(8)} | change()
    with pytest.raises(RuntimeError, match=message):
        torch._weight_int8pack_mm(*arguments.values())


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda: {"weight": ones(1, 1, 32, 1, dtype=torch.int32)}, r"weights from .* 64 inputs.* \[1, 1, 32, 1\]"),
        (lambda: {"weight": ones(8, 32, dtype=torch.uint8)}, "weights from .* Byte"),
        (lambda: {"group": 0}, "group size .* got 0"),
        (lambda: {"group": 16}, "group size .* got 16"),
        (lambda: {"group": 128}, "group size .* got 128"),
        (lambda: {"group": 64}, r"do not fit groups of 64, which need \[1, 8, 2\]"),
        (lambda: {"scales": ones(2, 8, 1)}, r"scales of shape \[2, 8, 1\]"),
    ],
)
def test_malformed_int4_weights_are_named(change, message):
    weight = ones(1, 2, 32, 1, dtype=torch.int32)
    arguments = {"x": ones(2, 64), "weight": weight, "group": 32, "scales": ones(2, 8, 2)} | change()
    with pytest.raises(RuntimeError, match=message):
        torch._weight_int4pack_mm(*arguments.values())


def test_the_input_has_a_gradient():
    x, weight, scales = noise(5, 64).vk().requires_grad_(), bytes_of(8, 64), noise(8).vk().requires_grad_()
    torch._weight_int8pack_mm(x, weight.vk(), scales).sum().backward()
    assert_close(x.grad, (scales.detach().cpu() @ weight.float()).expand(5, 64), sums=True)
    assert_close(scales.grad, weight.float() @ x.detach().cpu().sum(0), sums=True)

    codes, scales = torch.randint(16, (8, 64)), noise(1, 8, 2)
    (gradient,) = torch.autograd.grad(torch._weight_int4pack_mm(x, pack_int4(codes), 64, scales.vk()).sum(), x)
    assert_close(gradient, ((codes - 8) * scales[0, :, :1] + scales[0, :, 1:]).sum(0).expand(5, 64), sums=True)
