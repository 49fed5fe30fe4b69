"""Products of 4-bit and 8-bit operands with scales."""

import pytest
import torch
import torch.nn.functional as F

from tests.support import assert_close, assert_matches_cpu, noise

E4M3, E5M2 = torch.float8_e4m3fn, torch.float8_e5m2


def test_int8_weights():
    weight = torch.randint(-128, 128, (16, 32), dtype=torch.int8)
    assert_matches_cpu(torch._weight_int8pack_mm, noise(5, 32), weight, noise(16), sums=True)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_int4_weights(dtype):
    codes, x, scales = torch.randint(16, (32, 128)).int(), noise(5, 128, dtype=dtype), noise(4, 32, 2, dtype=dtype)
    packed = torch._convert_weight_to_int4pack_for_cpu(codes, 2)
    expected = torch._weight_int4pack_mm_for_cpu(x.float(), packed, 32, scales.float())
    packed = torch._convert_weight_to_int4pack((codes[:, ::2] << 4 | codes[:, 1::2]).byte().vk(), 4)
    assert packed.shape == (4, 2, 32, 2)
    assert_close(torch._weight_int4pack_mm(x.vk(), packed, 32, scales.vk()), expected.to(dtype), sums=True)
    with pytest.raises(RuntimeError, match="do not fit groups of 64"):
        torch._weight_int4pack_mm(x.vk(), packed, 64, scales.vk())


@pytest.mark.parametrize(("a_shape", "b_shape"), [((), (1, 1)), ((5, 1), (1, 32))], ids=["tensor-wise", "row-wise"])
def test_float8_operands(a_shape, b_shape):
    """Against the formula, because the CPU of PyTorch 2.11 has no row-wise scales."""
    a, b = noise(5, 48).to(E4M3), noise(32, 48).to(E5M2).t()
    a_scale, b_scale, bias = noise(*a_shape), noise(*b_shape), noise(32)
    actual = torch._scaled_mm(a.vk(), b.vk(), a_scale.vk(), b_scale.vk(), bias.vk(), out_dtype=torch.float32)
    assert_close(actual, (a.float() * a_scale) @ (b.float() * b_scale) + bias, sums=True)


@pytest.mark.parametrize("dtype", [None, E4M3, torch.float32], ids=str)
def test_the_result_is_scaled_as_on_the_cpu(dtype):
    def product(*operands):
        return torch._scaled_mm(*operands[:4], scale_result=operands[4], out_dtype=dtype).float()

    a, b = (noise(16, 16, dtype=torch.int8).to(E4M3) for _ in range(2))
    assert_matches_cpu(product, a, b.t(), *torch.tensor([0.5, 0.25, 4]), exact=True)


def test_scales_by_block_are_refused():
    a, scale, recipe = noise(128, 256).to(E4M3).vk(), noise(128, 2).vk(), F.ScalingType.BlockWise1x128
    with pytest.raises(RuntimeError, match=r"with one element or of shape \[128, 1\]"):
        torch._scaled_mm(a, a.t(), scale, scale.t())
    with pytest.raises(NotImplementedError, match="only tensor-wise and row-wise"):
        F.scaled_mm(a, a.t(), scale, recipe, scale, recipe)
