import functools
import math

import pytest
import torch
import torch.nn.functional as F

from tests.support import assert_matches_cpu, counting, noise

NAMES = [
    "relu", "relu6", "gelu", "silu", "mish", "elu", "selu", "celu", "leaky_relu", "hardtanh", "hardswish",
    "hardsigmoid", "softplus", "logsigmoid", "hardshrink", "softshrink",
]  # fmt: skip
ACTIVATIONS = {
    **{name: getattr(F, name) for name in NAMES},
    "gelu_tanh": functools.partial(F.gelu, approximate="tanh"),
    "sigmoid": torch.sigmoid,
    "tanh": torch.tanh,
    "glu": F.glu,
}


@pytest.mark.parametrize("name", ACTIVATIONS)
def test_values_and_gradients_hold_at_corners_and_far_out(name):
    edges = torch.tensor([0.0, 0.5, 1.0, 3.0, 6.0, 11.0, 20.0, 50.0, 90.0, 4000.0])
    assert_matches_cpu(ACTIVATIONS[name], torch.cat([edges, -edges, noise(300) * 3]).requires_grad_())
    assert ACTIVATIONS[name](torch.full((2,), math.nan, device="vk")).isnan().all()


@pytest.mark.parametrize("name", ACTIVATIONS)
def test_each_direction_is_one_dispatch(name):
    x = noise(320).to("vk").requires_grad_()
    upstream = torch.ones_like(ACTIVATIONS[name](x))
    with counting() as counts:
        torch.autograd.grad(ACTIVATIONS[name](x), x, upstream)
    assert counts["dispatches"] == 2


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
@pytest.mark.parametrize("name", ["gelu", "gelu_tanh", "silu"])
def test_half_types_are_computed_in_float32(name, dtype):
    x = torch.linspace(-12, 12, 2000).to(dtype)
    torch.testing.assert_close(ACTIVATIONS[name](x.to("vk")).cpu(), ACTIVATIONS[name](x.float()).to(dtype))


@pytest.mark.parametrize("name", ["relu", "elu", "leaky_relu"])
def test_in_place_forms_differentiate_from_their_result(name):
    assert_matches_cpu(lambda x: ACTIVATIONS[name](x.clone(), inplace=True), noise(40).requires_grad_())


def test_glu_in_forward_mode():
    assert_matches_cpu(lambda x, tangent: torch.func.jvp(F.glu, (x,), (tangent,)), noise(3, 8), noise(3, 8))


def test_rrelu_draws_slopes_only_in_training():
    assert_matches_cpu(F.rrelu, noise(50).requires_grad_())
    x = noise(2000).to("vk").requires_grad_()
    y = F.rrelu(x, 0.1, 0.3, training=True)
    x, y, slopes = x.detach().cpu(), y.detach().cpu(), torch.autograd.grad(y.sum(), x)[0].cpu()
    assert torch.equal(y, x * slopes)
    assert (slopes[x > 0] == 1).all()
    assert slopes[x < 0].aminmax() == pytest.approx((0.1, 0.3), abs=0.005)
