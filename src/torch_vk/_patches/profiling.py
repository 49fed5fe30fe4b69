"""`torch.profiler` on Windows, where PyTorch gives another library no way to add its kernels to a trace."""

import sys
import warnings
from collections.abc import Callable
from types import ModuleType
from typing import Any

from torch_vk._patches.registry import patch
from torch_vk._patches.wrapping import wrap


@patch("torch.autograd.profiler", "profile._start_trace")
def say_that_windows_profiles_lack_kernels(module: ModuleType) -> None:
    """On Windows a profile has no times from the device, and would read as if its kernels took none."""

    def start(original: Callable[..., Any], self: Any) -> Any:
        if sys.platform == "win32" and self.use_device == "vk":
            advice = "Time the device with torch.vk.Event(enable_timing=True)."
            warnings.warn(f'On Windows a profile has the operators, but no "vk" kernels. {advice}', stacklevel=2)
        return original(self)

    wrap(module.profile, "_start_trace", start)
