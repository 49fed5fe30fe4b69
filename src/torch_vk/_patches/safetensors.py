"""safetensors: `device="vk"`. It makes no choice, so every program gets it: peft names "vk" to it in any case."""

from types import ModuleType
from typing import Any

from torch_vk._patches.registry import patch
from torch_vk._patches.wrapping import rebind, stand_in
from torch_vk.vk._utils import _get_device_index


@patch("safetensors", "safe_open")
def safetensors_accepts_vk(module: ModuleType) -> None:
    """safetensors refuses a device whose name it does not know, but hands a bare index to PyTorch."""
    original = module.safe_open

    def safe_open(filename: Any, framework: str, device: Any = "cpu", *args: Any, **kwargs: Any) -> Any:
        if str(device).partition(":")[0] == "vk":
            device = _get_device_index(device)
        return original(filename, framework, device, *args, **kwargs)

    rebind("safe_open", original, stand_in(original, safe_open))
