import pytest
import torch
import torch.nn.functional as F
from torch.utils._python_dispatch import TorchDispatchMode

HALVES = pytest.mark.parametrize("half", [torch.float16, torch.bfloat16])


class ShapesOnly(TorchDispatchMode):
    """Runs what autocast hands down on the meta device, so that the rules are tested apart from any kernel."""

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        args = [a.to("meta") if isinstance(a, torch.Tensor) else a for a in args]
        kwargs = {name: "meta" if name == "device" else value for name, value in (kwargs or {}).items()}
        return torch.empty_like(op(*args, **kwargs), device="vk")


def dtype_under_autocast(half, function, *dtypes):
    tensors = [torch.empty(3, 3, dtype=dtype, device="vk") for dtype in dtypes]
    with torch.autocast("vk", dtype=half), ShapesOnly():
        return function(*tensors).dtype


@HALVES
def test_products_run_in_the_half_type(half):
    assert dtype_under_autocast(half, torch.mm, torch.float32, torch.float32) == half
    assert dtype_under_autocast(half, F.linear, half, torch.float32) == half


@HALVES
@pytest.mark.parametrize("function", [torch.exp, torch.sum, lambda x: x.softmax(0), lambda x: x.pow(2)])
def test_operators_that_need_the_range_run_in_float32(half, function):
    assert dtype_under_autocast(half, function, half) == torch.float32


@HALVES
def test_other_operators_take_the_widest_input(half):
    assert dtype_under_autocast(half, torch.atan2, half, half) == half
    assert dtype_under_autocast(half, torch.atan2, half, torch.float32) == torch.float32
    assert dtype_under_autocast(half, torch.relu, half) == half


def test_float64_and_a_given_dtype_are_left_alone():
    assert dtype_under_autocast(torch.float16, torch.mm, torch.float64, torch.float64) == torch.float64
    assert dtype_under_autocast(torch.float16, lambda x: x.sum(dtype=torch.float16), torch.float16) == torch.float16


def test_every_operator_with_a_cuda_rule_has_one_here():
    def with_rule(key):
        return {name for name in torch._C._dispatch_get_registrations_for_dispatch_key(key) if "aten::" in name}

    missing = with_rule("AutocastCUDA") - with_rule("AutocastPrivateUse1")
    assert {name for name in missing if "cudnn" not in name} == set()


def test_the_default_is_float16_and_the_cpu_is_untouched():
    with torch.autocast("vk"):
        assert torch.get_autocast_dtype("vk") == torch.float16
        assert (torch.ones(2, 2) @ torch.ones(2, 2)).dtype == torch.float32


def test_binary_cross_entropy_is_refused():
    x = torch.ones(2).vk()
    with torch.autocast("vk"), pytest.raises(RuntimeError, match="with_logits"):
        F.binary_cross_entropy(x, x)
