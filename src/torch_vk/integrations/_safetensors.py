"""safetensors: `device="vk"`. It refuses a name that it does not know, but hands a bare index to PyTorch."""

from types import ModuleType
from typing import Any

from torch_vk._patches.wrapping import rebind, stand_in
from torch_vk.integrations._patching import adapt
from torch_vk.vk._utils import _get_device_index


def _accept_vk(safetensors: ModuleType) -> None:
    original = safetensors.safe_open

    def safe_open(filename: Any, framework: str, device: Any = "cpu", *args: Any, **kwargs: Any) -> Any:
        if str(device).partition(":")[0] == "vk":
            device = _get_device_index(device)
        return original(filename, framework, device, *args, **kwargs)

    rebind("safe_open", original, stand_in(original, safe_open))


def install() -> None:
    adapt("safetensors", _accept_vk)
