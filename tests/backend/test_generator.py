import copy
import pickle

import pytest
import torch
from torch.utils.checkpoint import checkpoint

# Format 1, seed 0x0123456789ABCDEF, offset 4096. Users have stored such bytes: never change these.
STORED_STATE = bytes.fromhex("0100000000000000 efcdab8967452301 0010000000000000")


def as_tensor(state):
    return torch.tensor(list(state), dtype=torch.uint8)


def draw(generator=None):
    return torch.rand(8, device="vk", generator=generator).tolist()


def test_a_stored_state_is_read_and_written_byte_for_byte():
    generator = torch.Generator("vk").set_state(as_tensor(STORED_STATE))
    assert (generator.initial_seed(), generator.get_offset()) == (0x0123456789ABCDEF, 4096)
    assert bytes(generator.get_state().tolist()) == STORED_STATE


@pytest.mark.parametrize(
    ("state", "message"), [(STORED_STATE[:16], "has 24 bytes"), (b"\2" + STORED_STATE[1:], "has format 2")]
)
def test_a_foreign_state_is_refused_and_changes_nothing(state, message):
    before = torch.vk.get_rng_state()
    with pytest.raises(RuntimeError, match=message):
        torch.vk.set_rng_state(as_tensor(state))
    assert torch.equal(torch.vk.get_rng_state(), before)


@pytest.mark.parametrize("seed", [torch.manual_seed, torch.vk.manual_seed, torch.vk.manual_seed_all])
def test_a_seed_repeats_the_draws(seed):
    seed(2**64 - 5)
    first = draw()
    assert first != draw()
    seed(2**64 - 5)
    assert (torch.vk.initial_seed(), draw()) == (2**64 - 5, first)


@pytest.mark.parametrize("seed", [torch.vk.seed, torch.vk.seed_all])
def test_a_random_seed_replaces_the_old_one(seed):
    seed()
    assert torch.vk.initial_seed() != 0


def test_restoring_the_state_repeats_the_draws():
    draw()
    one, every = torch.vk.get_rng_state(), torch.vk.get_rng_state_all()
    expected = draw()
    torch.vk.set_rng_state(one.vk())  # As after `torch.load(map_location="vk")`.
    assert draw() == expected
    torch.vk.set_rng_state_all(every)
    with torch.random.fork_rng([0], device_type="vk"):
        assert draw() == expected
    assert draw() == expected


def test_a_generator_is_independent_and_can_be_copied():
    generator, before = torch.Generator("vk").manual_seed(1), torch.vk.get_rng_state()
    draw(generator)
    copies = [generator.clone_state(), copy.deepcopy(generator), pickle.loads(pickle.dumps(generator))]
    assert [draw(twin) for twin in copies] == [draw(generator)] * 3
    assert torch.equal(torch.vk.get_rng_state(), before)


@pytest.mark.parametrize("reentrant", [False, True])
def test_activation_checkpointing_recomputes_with_the_same_draws(reentrant):
    x = torch.ones(64, device="vk", requires_grad=True)
    y = checkpoint(lambda x: x * torch.rand_like(x), x, use_reentrant=reentrant)
    y.backward(torch.ones_like(y))
    assert x.grad.tolist() == y.tolist()
