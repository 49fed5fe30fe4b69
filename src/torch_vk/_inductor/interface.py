"""What Dynamo must know of "vk", whichever backend compiles."""

import torch
from torch._dynamo.device_interface import DeviceInterface, register_interface_for_device

from torch_vk import vk


class Interface(DeviceInterface):
    device = vk.device  # type: ignore[assignment]
    Event = vk.Event  # type: ignore[assignment]
    Stream = vk.Stream  # type: ignore[assignment]

    class Worker(DeviceInterface.Worker):
        set_device = staticmethod(vk.set_device)
        current_device = staticmethod(vk.current_device)
        get_device_properties = staticmethod(vk.get_device_properties)

    current_device = staticmethod(vk.current_device)
    set_device = staticmethod(vk.set_device)
    device_count = staticmethod(vk.device_count)
    is_available = staticmethod(vk.is_available)
    stream = staticmethod(vk.stream)
    current_stream = staticmethod(vk.current_stream)
    set_stream = staticmethod(vk.set_stream)
    synchronize = staticmethod(vk.synchronize)
    memory_allocated = staticmethod(vk.memory_allocated)

    @staticmethod
    def is_bf16_supported(including_emulation: bool = False) -> bool:
        return True

    @staticmethod
    def get_compute_capability(device: torch.types.Device = None) -> str:
        return ""


def register() -> None:
    register_interface_for_device("vk", Interface)
