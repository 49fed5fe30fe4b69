"""Seeding, saving and restoring each device's default generator. None of it opens a device."""

import torch
from torch.types import Device

from torch_vk.vk._utils import _get_device_index, native


def _generator(device: Device = None) -> torch.Generator:
    generator: torch.Generator = native.default_generator(_get_device_index(device))
    return generator


def manual_seed(seed: int) -> None:
    """Seeds the current device."""
    _generator().manual_seed(int(seed))


def manual_seed_all(seed: int) -> None:
    """Seeds every device, as `torch.manual_seed` also does."""
    manual_seed(seed)
    native.share_seed()


def seed() -> None:
    """Seeds the current device with a random number."""
    _generator().seed()


def seed_all() -> None:
    """Seeds every device with the same random number."""
    seed()
    native.share_seed()


def initial_seed() -> int:
    """The seed of the current device."""
    return _generator().initial_seed()


def get_rng_state(device: Device = "vk") -> torch.Tensor:
    """The state of a device's generator, as bytes on the CPU."""
    return _generator(device).get_state()


def set_rng_state(new_state: torch.Tensor, device: Device = "vk") -> None:
    """Restores what `get_rng_state` returned."""
    _generator(device).set_state(new_state.cpu().contiguous())


def get_rng_state_all() -> list[torch.Tensor]:
    """The state of every device's generator."""
    return [get_rng_state(index) for index in range(native.device_count())]


def set_rng_state_all(new_states: list[torch.Tensor]) -> None:
    """Restores what `get_rng_state_all` returned."""
    for index, state in enumerate(new_states):
        set_rng_state(state, index)
