"""Changes to PyTorch's batch norm."""

from collections.abc import Callable
from types import ModuleType
from typing import Any

import torch

from torch_vk._patches.registry import patch


def _with_float32_statistics(forward: Callable[..., Any]) -> Callable[..., Any]:
    def widened(context: Any, x: torch.Tensor, weight: Any, bias: Any, mean: Any, variance: Any, *rest: Any) -> Any:
        if x.device.type != "vk" or mean is None or variance is None or mean.itemsize > 2:
            return forward(context, x, weight, bias, mean, variance, *rest)
        wide_mean, wide_variance = mean.float(), variance.float()
        result = forward(context, x, weight, bias, wide_mean, wide_variance, *rest)
        mean.copy_(wide_mean)
        variance.copy_(wide_variance)
        return result

    return widened


@patch("torch.nn.modules._functions", "SyncBatchNorm.forward")
def count_synchronized_batches_in_float32(module: ModuleType) -> None:
    """SyncBatchNorm casts each rank's count of elements to the running statistics' dtype, where it may be infinite."""
    module.SyncBatchNorm.forward = staticmethod(_with_float32_statistics(module.SyncBatchNorm.forward))
