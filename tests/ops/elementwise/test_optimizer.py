from functools import partial

import pytest
import torch
from torch.optim import SGD, Adagrad, Adam, AdamW

from tests.support import assert_close, assert_matches_cpu, counting, noise, to_device

# Whole chunks, a tail, an empty tensor and a number.
SHAPES = [(3, 1500), (0,), (7, 5), (), (2048,)]

FUSED = {
    "sgd": SGD,
    "sgd momentum": partial(SGD, momentum=0.9, dampening=0.3, weight_decay=0.1),
    "sgd nesterov": partial(SGD, momentum=0.8, nesterov=True, maximize=True, weight_decay=0.1),
    "adam": partial(Adam, weight_decay=0.1, maximize=True),
    "adam amsgrad": partial(Adam, betas=(0.0, 0.5), amsgrad=True),
    "adamw": partial(AdamW, weight_decay=0.1),
    "adagrad": partial(Adagrad, lr_decay=0.2, weight_decay=0.1, initial_accumulator_value=0.5),
}
MAIN = ["sgd momentum", "adamw", "adagrad"]


def train(make, parameters, gradients, lr=0.1, **options):
    """The parameters and their state after a step for each list of gradients. The CPU takes the plain loop."""
    optimizer = make(parameters, lr=lr, **({} if parameters[0].is_cpu else options))
    for step in gradients:
        for parameter, gradient in zip(parameters, step, strict=True):
            parameter.grad = gradient
        optimizer.step()
    state = [value for p in parameters for name, value in sorted(optimizer.state[p].items()) if name != "step"]
    return parameters, state


def problem(dtype=torch.float32, steps=3, shapes=SHAPES):
    parameters, *gradients = ([noise(*shape, dtype=dtype) for shape in shapes] for _ in range(steps + 1))
    return parameters, gradients


@pytest.mark.parametrize("name", FUSED)
def test_fused_steps_match_the_plain_loop(name):
    assert_matches_cpu(partial(train, FUSED[name], fused=True), *problem())


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float64], ids=str)
@pytest.mark.parametrize("name", MAIN)
def test_fused_steps_in_other_dtypes(name, dtype):
    if dtype == torch.float64 and not torch.vk.get_device_properties().has_float64:
        pytest.skip("the device has no float64")
    steps = 3 if dtype == torch.float64 else 1  # Half types round between steps, unlike the float32 reference.
    assert_matches_cpu(partial(train, FUSED[name], fused=True), *problem(dtype, steps))


@pytest.mark.parametrize("name", MAIN)
def test_updates_reach_parameters_of_any_layout(name):
    def run(storage, gradients):
        parameters = [storage[:35].view(5, 7).t(), storage[35:105].view(7, 10)[:, ::2], storage[105:4205]]
        return storage, train(FUSED[name], parameters, gradients, fused=True)

    gradients = [[noise(7, 5), noise(5, 7).t(), noise(4100)] for _ in range(3)]
    assert_matches_cpu(run, noise(4210), gradients)


@pytest.mark.parametrize("device", ["cpu", "vk"])
@pytest.mark.parametrize("name", ["sgd momentum", "adamw"])
def test_a_tensor_learning_rate_is_read_at_each_step_without_waiting(name, device):
    def run(parameter, gradients):
        rate = torch.tensor([0.2], device="cpu" if parameter.is_cpu else device)
        optimizer = FUSED[name]([parameter], lr=rate, fused=not parameter.is_cpu)
        with counting() as counts:
            for parameter.grad in gradients:
                optimizer.step()
                rate.mul_(0.5)
        assert counts["bytes_to_host"] == 0
        return parameter

    assert_matches_cpu(run, noise(13), [noise(13) for _ in range(3)])


def test_a_group_takes_several_chunks_of_a_large_parameter():
    elements = 2 * 16 * 2048 * torch.vk.get_device_properties(0).multi_processor_count + 5
    assert_matches_cpu(partial(train, SGD, fused=True), *problem(steps=1, shapes=[(3,), (elements,)]))


def test_many_parameters_take_one_dispatch():
    parameters, gradients = problem(steps=1, shapes=[(n % 9 + 1,) for n in range(300)])

    def run(parameters, gradients):
        with counting() as counts:
            results = train(FUSED["sgd momentum"], parameters, gradients, fused=True)
        assert parameters[0].is_cpu or counts["dispatches"] == 1
        return results

    assert_matches_cpu(run, parameters, gradients)


def sgd_step(parameter, gradient, momentum, **options):
    settings = {"weight_decay": 0, "momentum": 0.5, "lr": 0.1, "dampening": 0, "nesterov": False, "maximize": False}
    torch._fused_sgd_([parameter], [gradient], [momentum], **settings | {"is_first_step": False} | options)
    return parameter, gradient, momentum


@pytest.mark.parametrize("found_inf", [0.0, 1.0])
def test_gradients_are_unscaled_unless_they_overflowed(found_inf):
    tensors = noise(2100), noise(2100), noise(2100)
    assert_matches_cpu(sgd_step, *tensors, grad_scale=torch.tensor(8.0), found_inf=torch.tensor(found_inf))


def test_a_skipped_first_step_leaves_no_garbage_in_the_momentum():
    parameter, garbage = noise(9), torch.full((9,), torch.nan)
    tensors = map(to_device, (parameter, noise(9), garbage))
    after, _, momentum = sgd_step(*tensors, is_first_step=True, found_inf=torch.ones((), device="vk"))
    assert_close(after, parameter, exact=True)
    assert_close(momentum, torch.zeros(9), exact=True)


def test_mismatched_lists_are_refused_before_anything_changes():
    parameter = torch.ones(4, device="vk")
    with pytest.raises(RuntimeError, match=r"_fused_sgd_.*one shape.*\[4\] and \[5\]"):
        sgd_step(parameter, torch.ones(5, device="vk"), torch.ones(4, device="vk"))
    with pytest.raises(RuntimeError, match="vk:0 and cpu"):
        sgd_step(parameter, torch.ones(4), torch.ones(4, device="vk"))
    assert_close(parameter, torch.ones(4), exact=True)
