"""What Dynamo and fake tensors must know of "vk", whichever backend compiles."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch._dynamo.device_interface import DeviceInterface, register_interface_for_device
from torch._prims_common import suggest_memory_format
from torch._subclasses.fake_impls import op_implementations_dict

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


def _with_our_layout(convolve: Callable[..., Any]) -> Callable[..., Any]:
    """PyTorch predicts contiguous results for any convolution but its own. Ours follow channels-last operands."""

    @functools.wraps(convolve)
    def convolution(mode: Any, op: Any, *args: Any, **kwargs: Any) -> Any:
        results = convolve(mode, op, *args, **kwargs)
        operands = args[1:3] if isinstance(results, tuple) else args[:2]
        if len(operands) < 2 or operands[0].fake_device.type != "vk":
            return results
        with mode:
            formats = [suggest_memory_format(operand) for operand in operands]
            of_images = formats[1] if formats[0] == torch.contiguous_format else formats[0]

            def arranged(result: torch.Tensor | None, format: torch.memory_format) -> torch.Tensor | None:
                return result if result is None else torch.empty_like(result, memory_format=format)

            if not isinstance(results, tuple):
                return arranged(results, of_images)
            return arranged(results[0], of_images), arranged(results[1], formats[1]), results[2]

    return convolution


def _unique(mode: Any, op: Any, *args: Any, **kwargs: Any) -> Any:
    """PyTorch 2.11 has no rule for it, and would count the values of a tensor of zeros."""
    return op_implementations_dict[torch.ops.aten._unique2.default](mode, op, *args, **kwargs)[:2]


def register() -> None:
    register_interface_for_device("vk", Interface)
    for op in (torch.ops.aten.convolution.default, torch.ops.aten.convolution_backward.default):
        op_implementations_dict[op] = _with_our_layout(op_implementations_dict[op])
    op_implementations_dict.setdefault(torch.ops.aten._unique.default, _unique)
