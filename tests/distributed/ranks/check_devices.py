"""Several devices in one process: operators follow their tensors, and refuse a mixture."""

import pytest
import torch
import torch.nn.functional as F


def positions(like):
    return torch.tensor([2, 0, 1, 1], device=like.device)


def fused_adam(parameter, gradient):
    parameter, steps = parameter.clone(), [torch.zeros((), device=parameter.device)]
    moments = [[torch.zeros_like(parameter)] for _ in range(2)]
    options = {"lr": 0.1, "beta1": 0.9, "beta2": 0.9, "weight_decay": 0, "eps": 1e-8, "amsgrad": False}
    torch._fused_adam_([parameter], [gradient], *moments, [], [steps[0] + 1], maximize=False, **options)
    return parameter


# One for each general kernel, on two 4 x 4 tensors.
OPERATORS = {
    "add": torch.add,
    "where": lambda a, b: torch.where(a > 0, a, b),
    "sum_out": lambda a, b: torch.sum(a, 0, out=torch.empty_like(b[0])),
    "cumsum_out": lambda a, b: torch.cumsum(a, 0, out=torch.empty_like(b)),
    "sort_out": lambda a, b: torch.sort(a, out=(torch.empty_like(b), torch.empty_like(b, dtype=torch.int64)))[0],
    "mm": torch.mm,
    "linear": lambda a, b: F.linear(a, a, b[0]),
    "convolution": lambda a, b: F.conv1d(a[None], b[:, :, None]),
    "attention": lambda a, b: F.scaled_dot_product_attention(a[None, None], b[None, None], b[None, None]),
    "layer_norm": lambda a, b: F.layer_norm(a, [4], b[0], b[1]),
    "batch_norm": lambda a, b: F.batch_norm(a, None, None, b[0], b[1], training=True),
    "cat": lambda a, b: torch.cat([a, b]),
    "embedding": lambda a, b: F.embedding(positions(b), a),
    "index_add": lambda a, b: a.index_add(0, positions(a), b),
    "scatter": lambda a, b: a.scatter(0, positions(a)[None], b),
    "nll_loss": lambda a, b: F.nll_loss(a, positions(b)),
    "searchsorted": lambda a, b: torch.searchsorted(a.sort().values, b),
    "foreach": lambda a, b: torch._foreach_add([a, a], [b, b])[1],
    "fused_adam": fused_adam,
}


@pytest.mark.parametrize("name", OPERATORS)
def test_an_operator_runs_on_its_tensors_device_and_refuses_two(rank, name):
    operator, other = OPERATORS[name], torch.device("vk", 1 - rank)
    a, b = torch.randn(2, 4, 4)
    allocations = torch.vk.memory_stats().get("allocation.all.allocated")
    result = operator(a.to(other), b.to(other))
    assert (result.device, torch.vk.current_device()) == (other, rank)
    assert torch.vk.memory_stats().get("allocation.all.allocated") == allocations
    torch.testing.assert_close(result.cpu(), operator(a, b))
    with pytest.raises(RuntimeError, match=r"(?s)vk:0.*vk:1|vk:1.*vk:0|same device"):
        operator(a.vk(), b.to(other))


def test_each_device_has_its_own_generator():
    first = torch.rand(4, device="vk:0").tolist()
    assert torch.rand(4, device="vk:0").tolist() != first
    assert torch.rand(4, device="vk:1").tolist() == first


def test_a_model_may_span_two_devices():
    reference, batch = torch.nn.Linear(4, 4), torch.randn(3, 4)
    weight = reference.weight.detach().to("vk:0").requires_grad_()
    F.linear(F.linear(batch.to("vk:0"), weight).to("vk:1"), weight.to("vk:1")).square().sum().backward()
    F.linear(F.linear(batch, reference.weight), reference.weight).square().sum().backward()
    torch.testing.assert_close(weight.grad.cpu(), reference.weight.grad)
