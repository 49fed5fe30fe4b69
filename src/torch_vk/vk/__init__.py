"""`torch.vk`: the counterpart of `torch.cuda` for Vulkan devices."""

import torch

_ops = torch.ops.torch_vk


def device_count() -> int:
    return int(_ops.device_count())


def is_available() -> bool:
    return device_count() > 0


def current_device() -> int:
    return int(_ops.current_device())


def synchronize() -> None:
    _ops.synchronize(-1)


def manual_seed_all(seed: int) -> None:
    _ops.default_generator(0).manual_seed(seed)


def stats() -> dict[str, int]:
    return dict(_ops.stats())


def _is_in_bad_fork() -> bool:
    return bool(_ops.in_bad_fork())
