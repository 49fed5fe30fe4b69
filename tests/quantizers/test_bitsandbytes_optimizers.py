import copy
from functools import partial

import pytest
import torch
from bitsandbytes import optim

from tests.quantizers.support import BFLOAT, FLOAT, HALF
from tests.support import assert_close, counting, noise

OPTIMIZERS = {
    "AdamW8bit": (optim.AdamW8bit, FLOAT),
    "AdamW8bit in bfloat16": (optim.AdamW8bit, BFLOAT),
    "PagedAdam8bit": (optim.PagedAdam8bit, HALF),
    "AdEMAMix8bit": (partial(optim.AdEMAMix8bit, t_alpha=5, t_beta3=5), FLOAT),
    "Lion8bit": (optim.Lion8bit, FLOAT),
    "SGD8bit": (partial(optim.SGD8bit, momentum=0.9), FLOAT),
    "RMSprop8bit": (optim.RMSprop8bit, FLOAT),
    "Adagrad8bit": (optim.Adagrad8bit, FLOAT),
    "PagedAdamW32bit": (optim.PagedAdamW32bit, BFLOAT),
    "AdEMAMix": (optim.AdEMAMix, FLOAT),
    "Lion": (optim.Lion, FLOAT),
    "Adagrad": (optim.Adagrad, FLOAT),
    "LAMB": (optim.LAMB, FLOAT),
    "LARS": (partial(optim.LARS, momentum=0.9), FLOAT),
}


def assert_steps_like_cpu(make, weight):
    """Each step starts from the CPU's state, since a tie that rounds the other way would stay in the codes."""
    weight, twin = weight.requires_grad_(), weight.detach().vk().requires_grad_()
    optimizer, ours = make([weight]), make([twin])
    for _ in range(3):
        weight.grad = noise(*weight.shape, dtype=weight.dtype)
        weight.grad[1] = 0
        twin.grad = weight.grad.vk()
        optimizer.step()
        ours.step()
        assert_close(twin, weight)
        for name, expected in optimizer.state[weight].items():
            if getattr(expected, "dtype", None) == torch.uint8:
                distance = (ours.state[twin][name].cpu().int() - expected).abs()
                assert distance.float().mean() < 1e-3
            else:
                assert_close(ours.state[twin][name], expected)
        twin.data.copy_(weight)
        ours.load_state_dict(copy.deepcopy(optimizer.state_dict()))


@pytest.mark.filterwarnings("ignore:Paged optimizers")
@pytest.mark.parametrize("name", OPTIMIZERS)
def test_steps_match_the_cpus(name):
    kind, dtype = OPTIMIZERS[name]
    assert_steps_like_cpu(partial(kind, lr=0.05, weight_decay=0.1), noise(9, 601, dtype=dtype))


def test_a_channels_last_parameter_keeps_its_state_in_order():
    assert_steps_like_cpu(optim.AdamW8bit, noise(16, 32, 3, 3).to(memory_format=torch.channels_last))


def stepped_once(size):
    weight = torch.ones(size, device="vk", requires_grad=True)
    weight.grad, optimizer = torch.ones_like(weight), optim.AdamW8bit([weight])
    optimizer.step()
    return weight, optimizer


@pytest.mark.parametrize("size", [10, 5000])
def test_a_step_is_one_dispatch(size):
    _, optimizer = stepped_once(size)
    torch.vk.synchronize()
    with counting() as counts:
        optimizer.step()
    assert (counts["dispatches"], counts["bytes_to_host"]) == (1, 0)


@pytest.mark.parametrize(("key", "message"), [("state2", "state to"), ("absmax1", "absmax"), ("qmap2", "qmap")])
def test_a_malformed_state_is_named_and_nothing_is_lost(key, message):
    weight, optimizer = stepped_once(5000)
    before = weight.clone()
    optimizer.state[weight][key] = optimizer.state[weight][key][:-1]
    with pytest.raises(RuntimeError, match=message):
        optimizer.step()
    assert weight.equal(before)


def test_a_first_step_after_a_bad_index_is_taken_back():
    weight = torch.ones(5000, device="vk", requires_grad=True)
    weight.grad, optimizer = torch.ones_like(weight), optim.AdamW8bit([weight])
    weight.grad[torch.tensor([9999]).vk()]
    with pytest.raises(IndexError):  # noqa: PT012
        optimizer.step()
        torch.vk.synchronize()
    optimizer.step()
    optimizer.step()
    expected, reference = stepped_once(5000)
    reference.step()
    assert weight.equal(expected)
