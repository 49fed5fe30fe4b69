import pytest
import torch
from torch import optim

from tests.support import assert_close, assert_matches_cpu, counting, noise, to_device

# Whole chunks with a tail, an empty tensor, a small one and a number.
SHAPES = [(3, 1500), (0,), (7, 5), ()]
NUMBERS = [0.5, 2, -1.5, 3.0]


def tensors(dtype=torch.float32, shapes=SHAPES):
    return [noise(*shape, dtype=dtype) for shape in shapes]


def positive():
    return [t.abs() + 0.1 for t in tensors()]


def check(name, *args, dispatches=1, **kwargs):
    """Calls an operator, and compares its result and the first list afterwards."""

    def call(*args, **kwargs):
        with counting() as counts:
            result = getattr(torch, f"_foreach_{name}")(*args, **kwargs)
        assert dispatches is None or counts["dispatches"] in (0, dispatches)
        return result, args[0]

    assert_matches_cpu(call, *args, **kwargs)


@pytest.mark.parametrize("name", ["add", "sub_", "mul_", "div", "maximum_", "clamp_max", "pow_"])
def test_binary_operators_take_lists_and_numbers(name):
    for other in (tensors(), 1.5, NUMBERS):
        check(name, positive(), other)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float64], ids=str)
def test_other_floating_dtypes(dtype):
    if dtype == torch.float64 and not torch.vk.get_device_properties().has_float64:
        pytest.skip("the device has no float64")
    check("add_", tensors(dtype), tensors(dtype), alpha=-0.3)
    check("mul", tensors(dtype), NUMBERS)
    check("mul_", tensors(dtype), torch.tensor(0.25))


def test_a_number_in_a_tensor_on_the_cpu():
    assert_matches_cpu(lambda xs: torch._foreach_add(xs, torch.tensor(2.0), alpha=3), tensors())


def test_operators_of_three_operands():
    check("addcmul_", tensors(), tensors(), tensors(), 0.3)
    check("addcdiv", tensors(), tensors(), positive(), NUMBERS)
    for weight in (0.7, NUMBERS, tensors()):
        check("lerp_", tensors(), tensors(), weight)
    check("pow", 0.9, tensors())


@pytest.mark.parametrize(
    "name",
    [
        *("abs", "acos", "asin", "atan", "ceil", "cos", "cosh", "erf", "erfc", "exp", "expm1", "floor", "frac", "log"),
        *("log10", "log1p", "log2", "neg", "reciprocal", "round", "rsqrt", "sigmoid", "sign", "sin", "sinh", "sqrt_"),
        *("tan", "tanh", "trunc", "zero_", "lgamma"),
    ],
)
def test_unary_operators(name):
    check(name, tensors(shapes=[(9,), (2, 3)]))


def test_copy_converts():
    check("copy_", tensors(torch.bfloat16), tensors())
    check("copy_", tensors(), tensors(torch.float16))


@pytest.mark.parametrize("order", [1, 2, float("inf"), 3])
def test_norms(order):
    values = tensors(shapes=[(3, 1500), (7, 5), (), (4,), (300 * 2048,)])
    values[3][1] = torch.nan
    assert_matches_cpu(
        lambda xs: [n.float() for n in torch._foreach_norm([x.double() if x.is_cpu else x for x in xs], order)],
        values,
        sums=True,
    )


def test_norms_of_half_tensors_may_be_wider():
    check("norm", tensors(torch.bfloat16), 2, dtype=torch.float32, dispatches=2, sums=True)
    check("norm", tensors(torch.float16), dispatches=2)


def test_maxima_and_sums_of_powers():
    values = [-t.abs() for t in tensors(shapes=[(3, 1500), (7, 5), (), (4,)])]
    values[3][1] = torch.nan
    check("max", values, dispatches=2)
    check("powsum", tensors(), 2, dispatches=2, sums=True)


@pytest.mark.skipif(not hasattr(torch, "_foreach_clone"), reason="this PyTorch does not have it")
def test_clone():
    check("clone", [noise(5, 7).t(), noise(3)], exact=True)


def test_mixed_lists_promote_and_broadcast():
    check("add", [noise(3, dtype=torch.int32), noise(2, 3)], [noise(3), noise(3)], dispatches=None)
    check("div", tensors(torch.int64), 2, dispatches=None)
    check("mul", tensors(), 1j, dispatches=None)


def test_in_place_updates_reach_views():
    def update(base, others):
        parts = [base[0], base[1:3, ::2], base[3, 1:4]]
        torch._foreach_add_(parts, others, alpha=2)
        torch._foreach_mul_(parts[::2], 3)
        return base

    assert_matches_cpu(update, noise(4, 6), [noise(6), noise(2, 3), noise(3)])


def test_overlapping_operands_are_taken_in_order():
    def update(a, b):
        torch._foreach_add_([a, a], 1)
        torch._foreach_add_([a, b], [b, a])
        return a, b

    assert_matches_cpu(update, noise(5000), noise(5000))


def test_autograd_notices_an_in_place_update():
    saved = torch.ones(3, device="vk")
    loss = (torch.ones(3, device="vk", requires_grad=True) * saved).sum()
    torch._foreach_add_([saved], 1)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_lists_of_different_lengths_are_refused():
    with pytest.raises(RuntimeError, match="same number of tensors"):
        torch._foreach_add([to_device(noise(2))], [to_device(noise(2))] * 2)


@pytest.mark.parametrize(
    "name", ["SGD", "Adam", "AdamW", "Adamax", "NAdam", "RAdam", "RMSprop", "Adadelta", "Adagrad", "ASGD", "Rprop"]
)
def test_optimizers_take_the_foreach_path_by_default(name):
    def train(parameters, gradients):
        optimizer = getattr(optim, name)(parameters, lr=0.1)
        for step in gradients:
            for parameter, gradient in zip(parameters, step, strict=True):
                parameter.grad = gradient
            with counting() as counts:
                optimizer.step()
        # These two also work on each tensor by itself, in Python.
        assert name in ("ASGD", "Rprop") or counts["dispatches"] < len(parameters)
        return parameters

    def transposed():
        return [noise(5, 7).t() for _ in range(20)]

    assert_matches_cpu(train, transposed(), [transposed(), transposed()])


def test_gradient_clipping():
    def clip(gradients):
        parameters = [torch.zeros_like(g) for g in gradients]
        for parameter, gradient in zip(parameters, gradients, strict=True):
            parameter.grad = gradient
        total = torch.nn.utils.clip_grad_norm_(parameters, 3.0)
        torch.nn.utils.clip_grad_value_(parameters, 0.05)
        return total, gradients

    assert_matches_cpu(clip, tensors(), sums=True)


@pytest.mark.parametrize("fused", [False, True])
def test_grad_scaler_skips_overflows_and_adapts_its_scale(fused):
    def train(p, q):
        p, q = p.requires_grad_(), q.requires_grad_()
        adam, sgd = optim.Adam([p], lr=0.1, fused=fused), optim.SGD([q], lr=0.1, momentum=0.5, fused=fused)
        scaler, scales = torch.amp.GradScaler(p.device.type, init_scale=64.0, growth_interval=2), []
        for gain in (1.0, float("inf"), 0.5, 2.0, 1.0):
            p.grad = q.grad = None
            scaler.scale((p.square() + q.square()).sum() * gain).backward()
            scaler.step(adam)
            scaler.step(sgd)
            scaler.update()
            scales.append(scaler.get_scale())
        assert scales == [64, 32, 32, 64, 64]
        return p.detach(), q.detach(), adam.state[p]["exp_avg"], adam.state[p]["step"].item()

    assert_matches_cpu(train, noise(9), noise(9))


@pytest.mark.parametrize("value", [1.0, -torch.inf, torch.nan])
def test_unscaling_finds_one_bad_gradient_in_any_layout(value):
    def unscale(first, storage, found_inf, inverse_scale):
        torch._amp_foreach_non_finite_check_and_unscale_([first, storage[::2]], found_inf, inverse_scale)
        return first, storage, found_inf

    storage = noise(9000)
    storage[1], storage[8998] = torch.inf, value
    assert_matches_cpu(unscale, noise(5, dtype=torch.float16), storage, torch.zeros(1), torch.tensor(0.25))


def test_the_scale_never_grows_to_infinity():
    scale, streak = torch.tensor(3e38, device="vk"), torch.zeros((), dtype=torch.int32, device="vk")
    torch._amp_update_scale_(scale, streak, torch.zeros(1, device="vk"), 2.0, 0.5, 1)
    assert_close(scale, torch.tensor(3e38), exact=True)
