"""A 0-d CPU tensor may be any operand, and a Python float may change between calls."""

import pytest
import torch
from torch._inductor.utils import run_and_get_code

from tests.compile.compare import assert_same, check, on_vk, with_gradients


def check_beside_the_cpu(function, tensors, others, compiled=None):
    """Only `tensors` go to the device. Returns the types of the devices that the results are on."""

    def copies():
        return [x.detach().clone().requires_grad_(x.requires_grad) if torch.is_tensor(x) else x for x in others]

    ours = [*on_vk(tensors), *copies()]
    actual = with_gradients(compiled or torch.compile(function, fullgraph=True), *ours)
    theirs = [*tensors, *copies()]
    assert_same([actual, ours], [with_gradients(function, *theirs), theirs])
    return [result.device.type for result in actual]


def test_a_scalar_in_every_place():
    def function(x, ids, s, flag, n):
        first = s * x, s + x, s - x, s / x, s**x, s > x, torch.maximum(s, x), torch.atan2(s, x), s % x, s // x
        chosen = torch.where(x > 1, s, x), torch.where(flag, x, s), x.clamp(s, s + 1), x.masked_fill(x > 1, s)
        mixed = (
            torch.lerp(x, x * 2, s),
            torch.addcmul(x, x, s, value=2),
            torch.add(s, x, alpha=3),
            s.exp().sigmoid() * x,
        )
        lists = torch._foreach_mul([x, x + 1], s), torch._foreach_add([s, x], [x, s]), torch._foreach_mul([s, x], 2)
        joined = (
            torch.cat([s * x, x]),
            torch.stack([s * x.sum(), s.to(x.device)]),
            x.index_put((ids,), s),
            x.index_select(0, ids) * n,
        )
        integers = n * ids, n << ids, n // (ids + 1), flag & (ids > 0), torch.xlogy(s, x), torch.special.zeta(s + 2, x)
        return first, chosen, mixed, lists, joined, integers, (s * x).sum(), s * x.mean(), s.sqrt()

    tensors = [torch.rand(6, 300) + 0.5, torch.tensor([4, 0, 2])]
    compiled = torch.compile(function, fullgraph=True)
    for s, flag, n in ((0.75, True, 3), (1.25, False, 1)):
        devices = check_beside_the_cpu(function, tensors, list(map(torch.tensor, (s, flag, n))), compiled)
        assert devices.count("cpu") == 2  # Those of `s * 2` and `s.sqrt()`.


def test_scalars_take_no_dispatch_and_no_copy():
    x, s = torch.rand(2048, device="vk"), torch.tensor(0.25)
    _, (code,) = run_and_get_code(torch.compile(lambda s, x: (1 - s**2) * x), s, x)
    assert (code.count(".launch("), code.count(".item()"), code.count("copy_")) == (1, 1, 0)


def test_constants_from_the_cpu_are_computed_on_the_device():
    def function(x):
        positions = (torch.arange(6) * 2).to(x.device)
        return torch.tensor([1.0, 2.0])[1] * x + positions + torch.tensor(0.3) * x / torch.ones(())

    compiled = torch.compile(function, fullgraph=True)
    _, counts = (check(function, torch.randn(5, 6), compiled=compiled) for _ in range(2))
    assert (counts["dispatches"], counts["bytes_to_device"]) == (1, 0)


def test_scalars_in_branches_fills_and_transfers():
    def function(x, ids, s):
        chosen = torch.cond(s > 1, lambda x, s: s * x, lambda x, s: (s - x) * (x > x.t()), (x, s))
        return chosen, x.index_fill(0, ids, s), x.clone().fill_(s), x.sum(0).to("cpu", non_blocking=True) * s

    compiled = torch.compile(function, fullgraph=True)
    for s in (0.5, 2.0):
        check_beside_the_cpu(function, [torch.randn(5, 5), torch.tensor([3])], [torch.tensor(s)], compiled)


def test_gradients_reach_both_devices():
    def function(x, s):
        return (s * x).tanh() / (1 + s * s), (s - x).square().sum()

    check_beside_the_cpu(function, [torch.randn(5, 7, requires_grad=True)], [torch.tensor(0.5, requires_grad=True)])


def test_adamw_with_its_settings_in_scalars():
    def step(weight, gradient, mean, square, count, rate, beta1, beta2, epsilon, decay):
        count += 1
        weight.mul_(1 - rate * decay)
        mean.lerp_(gradient, 1 - beta1)
        square.lerp_(gradient.square(), 1 - beta2)
        denominator = (square / (1 - beta2**count)).sqrt() + epsilon
        weight.sub_(rate / (1 - beta1**count) * (mean / denominator))
        return weight.sum()

    compiled = torch.compile(step, fullgraph=True)
    for count, rate in ((0.0, 0.1), (7.0, 0.02)):
        settings = list(map(torch.tensor, (count, rate, 0.8, 0.95, 1e-8, 0.1)))
        check_beside_the_cpu(step, list(torch.rand(4, 33, 9).clone().unbind()), settings, compiled)


def test_a_denoising_step_reads_its_table_on_the_cpu():
    def step(sample, noise, alphas, time):
        now, before = alphas[time], alphas[time - 20]
        original = (sample - (1 - now) ** 0.5 * noise) / now**0.5
        return before**0.5 * original.clamp(-1, 1) + (1 - before) ** 0.5 * noise

    compiled, alphas = torch.compile(step), torch.linspace(0.999, 0.98, 1000).cumprod(0)
    for time in (500, 480, torch.tensor(460), torch.tensor(40)):
        check_beside_the_cpu(step, [torch.randn(2, 4, 8), torch.randn(2, 4, 8)], [alphas, time], compiled)


def test_masks_and_indices_on_the_cpu():
    def function(x, mask, ids):
        x[mask] = 2.0
        x[ids] = x[ids] * 3
        return x[ids] + 1

    check_beside_the_cpu(
        function, [torch.randn(4, 5)], [torch.tensor([True, False, True, False]), torch.tensor([3, 0])]
    )


FLOAT_USES = {
    "an exponent": lambda x, a: x * a + x**a,
    "a bound": lambda x, a: (x * a).clamp(max=a) + torch.full_like(x, a),
    "beside alpha": lambda x, a: x.add(a, alpha=2) * x.sub(a, alpha=3),
    "alpha": lambda x, a: (x / a).add(x, alpha=a),
}


@pytest.mark.parametrize("use", FLOAT_USES)
@pytest.mark.parametrize("training", [False, True])
def test_a_float_that_changes(use, training, request):
    if (training or use in ("a bound", "alpha")) and not request.config.getoption("--full"):
        pytest.skip("takes --full")
    function, x = FLOAT_USES[use], torch.tensor([0.5, 2.0], requires_grad=training)
    for values in ((0.1, 0.7, 2.5), (0.1, 1.5)):  # The second round starts from the caches on disk.
        torch.compiler.reset()
        compiled = torch.compile(function, fullgraph=True)
        for a in values:
            check_beside_the_cpu(function, [x], [a], compiled)
