"""What the modules of `torch.vk` share: the library's entry points, and the reading of device arguments."""

import torch
from torch.types import Device

native = torch.ops.torch_vk


def _get_device_index(device: Device, optional: bool = True) -> int:
    """The index that `device` names, or else the current one. `torch.load` calls this by name."""
    if isinstance(device, str):
        device = torch.device(device)
    if isinstance(device, torch.device):
        if device.type != "vk":
            raise ValueError(f'Expected a "vk" device, but got {device}')
        device = device.index
    if device is not None:
        return device
    if not optional:
        raise ValueError('Expected a device with an index, such as "vk:0", or an integer')
    return int(native.current_device())
