"""Products of 8-bit floats with scales."""

import pytest
import torch
import torch.nn.functional as F

from tests.support import assert_close, assert_matches_cpu, noise, to_device
from tests.support.memory import settle

E4M3, E5M2 = torch.float8_e4m3fn, torch.float8_e5m2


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


@pytest.mark.parametrize("kind", [E4M3, E5M2, torch.float8_e4m3fnuz], ids=str)
@pytest.mark.parametrize("rows", [1, 9])
def test_the_weight_may_have_any_strides(kind, rows):
    a, one = noise(rows, 21).to(E4M3), torch.ones((), device="vk")
    for b in noise(21, 13).to(kind), noise(13, 21).to(kind).t(), noise(42, 26).to(kind)[::2, ::2]:
        actual = torch._scaled_mm(a.vk(), to_device(b), one, one, out_dtype=torch.bfloat16)
        assert_close(actual, (a.float() @ b.float()).bfloat16(), sums=True)


def test_the_weight_is_not_widened():
    a, b, one = noise(16, 256).to(E4M3).vk(), noise(1024, 256).to(E4M3).vk(), torch.ones((), device="vk")
    settle()
    out = torch._scaled_mm(a, b.t(), one, one, out_dtype=torch.float16)
    assert torch.vk.max_memory_allocated() - torch.vk.memory_allocated() <= out.nbytes < b.nbytes
