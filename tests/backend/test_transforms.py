"""Whatever differentiates, maps or exports on the CPU does so here, where the device takes a fused operator."""

import pytest
import torch
import torch.autograd.forward_ad as forward_ad
import torch.nn.functional as F
from torch import nn
from torch.export.passes import move_to_device_pass
from torch.func import functional_call, grad, hessian, jacrev, jvp, vmap
from torch.nn.attention import SDPBackend, sdpa_kernel

from tests.support import assert_close, assert_matches_cpu, noise

pytestmark = pytest.mark.filterwarnings("ignore:There is a performance drop")


def attention(x, weight, **options):
    """The CPU's fused kernel has no forward or second derivative either."""
    with sdpa_kernel(SDPBackend.MATH if x.is_cpu else SDPBackend.FLASH_ATTENTION):
        heads = (x @ weight).view(1, 3, 2, 2).transpose(1, 2)
        return F.scaled_dot_product_attention(heads, heads.cos(), heads, weight[:3, :3], **options).flatten()


def recurrent(kind, **options):
    layer = kind(4, 4, device="meta", **options)

    def run(x, weight):
        weights = {name: weight.flatten().repeat(4)[: p.numel()].view_as(p) for name, p in layer.named_parameters()}
        outputs = functional_call(layer, weights, x)
        return (outputs[0] if isinstance(outputs, tuple) else outputs).flatten()

    return run


LAYERS = {
    "attention": attention,
    "gru_cell": recurrent(nn.GRUCell),
    "lstm_cell": recurrent(nn.LSTMCell, bias=False),
    "gru": recurrent(nn.GRU),
}


def loss_of(layer):
    return lambda x, weight: layer(x, weight).square().sum()


def dual(layer, x, weight):
    with forward_ad.dual_level():
        return forward_ad.unpack_dual(layer(forward_ad.make_dual(x, x.cos()), weight)).tangent


def dual_gradient(layer, x, weight):
    y = layer(x.requires_grad_(), weight)
    with forward_ad.dual_level():
        (gradient,) = torch.autograd.grad(y, x, forward_ad.make_dual(y.detach(), y.detach().cos()))
        return forward_ad.unpack_dual(gradient).tangent


def penalty(layer, x, weight):
    leaves = x.requires_grad_(), weight.requires_grad_()
    slopes = torch.autograd.grad(loss_of(layer)(*leaves), leaves, create_graph=True)
    return torch.autograd.grad(sum(slope.square().sum() for slope in slopes), leaves)


def mapped_backward(layer, x, weight):
    y = layer(x.requires_grad_(), weight)
    return vmap(lambda row: torch.autograd.grad(y, x, row, retain_graph=True))(torch.eye(12, device=x.device))


def per_sample(layer, x, weight):
    """PyTorch cannot map the CPU's recurrent layers."""
    gradient, samples = grad(loss_of(layer), 1), torch.stack([x, x.cos()])
    if x.is_cpu:
        return torch.stack([gradient(sample, weight) for sample in samples])
    return vmap(gradient, (0, None))(samples, weight)


TRANSFORMS = {
    "jvp": lambda layer, x, weight: jvp(layer, (x, weight), (x.cos(), weight.cos())),
    "jacrev": lambda layer, x, weight: jacrev(layer)(x, weight),
    "hessian": lambda layer, x, weight: hessian(loss_of(layer))(x, weight),
    "batched_grads": lambda layer, *inputs: torch.autograd.functional.jacobian(layer, inputs, vectorize=True),
    **{transform.__name__: transform for transform in (dual, dual_gradient, penalty, mapped_backward, per_sample)},
}


@pytest.mark.parametrize("transform", TRANSFORMS)
@pytest.mark.parametrize("layer", LAYERS)
def test_a_transform_gives_the_cpus_result(layer, transform):
    if (layer, transform) == ("gru", "per_sample"):
        pytest.skip("PyTorch maps no recurrent layer, on any device")
    assert_matches_cpu(
        lambda *inputs: TRANSFORMS[transform](LAYERS[layer], *inputs), noise(3, 4), noise(4, 4) / 2, sums=True
    )


@pytest.mark.share(3)
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16], ids=str)
@pytest.mark.parametrize(
    ("queries", "dropout", "causal"), [(1, 0.5, False), (21, 0.3, True), (5, 1.0, False), (5, 0, True)]
)
def test_a_differentiable_gradient_of_attention_is_the_fused_one(queries, dropout, causal, dtype):
    shapes = (2, 4, queries, 8), (2, 2, 19, 8), (2, 2, 19, 16), (2, 1, queries, 19)
    leaves = [noise(*shape, dtype=dtype).vk() for shape in shapes]
    leaves[3][0, 0, 0] = -torch.inf
    y = F.scaled_dot_product_attention(*(x.requires_grad_() for x in leaves), dropout, causal, enable_gqa=True)
    upstream = torch.randn_like(y)
    fused = torch.autograd.grad(y, leaves, upstream, retain_graph=True)
    for ours, theirs in zip(torch.autograd.grad(y, leaves, upstream, create_graph=True), fused, strict=True):
        assert_close(ours.detach(), theirs.cpu(), sums=True, terms=1.0)


class Mixed(nn.Module):
    def __init__(self):
        super().__init__()
        self.lstm, self.gru, self.norm = nn.LSTMCell(8, 8), nn.GRUCell(8, 8), nn.RMSNorm(8)

    def forward(self, x):
        heads = self.norm(self.gru(self.lstm(x)[0])).view(1, 3, 2, 4).transpose(1, 2)
        attended = F.scaled_dot_product_attention(heads, heads[:, :1], heads[:, 1:], is_causal=True, enable_gqa=True)
        return attended.transpose(1, 2).view(3, 8)


def test_an_exported_program_moves_to_the_cpu():
    model, x = Mixed(), noise(3, 8)
    expected = model(x)
    program = torch.export.export(model.vk(), (x.vk(),)).run_decompositions()
    assert "torch_vk" not in program.graph_module.code
    torch.testing.assert_close(move_to_device_pass(program, "cpu").module()(x), expected)
