"""The operators that compiled graphs keep whole for the tuned kernels. Patches read this, so it imports no compiler."""

from collections.abc import Iterable
from typing import Any

import torch
from torch._ops import OpOverload
from torch.utils._pytree import tree_leaves

RESIZING = [
    *(f"upsample_{mode}" for mode in ("linear1d", "bilinear2d", "bicubic2d", "trilinear3d")),
    *(f"{mode}{rank}d" for mode in ("upsample_nearest", "_upsample_nearest_exact") for rank in (1, 2, 3)),
]
# Generated code for these would repeat index arithmetic for each element, or add atomically, which does not repeat
# bit for bit.
UNDECOMPOSED = [
    *RESIZING,
    *(f"{name}_backward" for name in RESIZING),
    *(f"max_pool{rank}d_with_indices{way}" for rank in (2, 3) for way in ("", "_backward")),
    *(f"{mode}_pad{rank}d_backward" for mode in ("reflection", "replication") for rank in (1, 2, 3)),
    *(f"avg_pool{rank}d_backward" for rank in (2, 3)),  # Inductor's are also wrong where a window overhangs.
    *(f"_adaptive_avg_pool2d{way}" for way in ("", "_backward")),
    "embedding_dense_backward",
    "grid_sampler_2d",
    "col2im",
    "unfold_backward",
    "_euclidean_dist",  # Its kernel keeps tiny squares from underflowing.
]


def overloads(names: Iterable[str]) -> list[OpOverload]:
    packets = [getattr(torch.ops.aten, name) for name in names if hasattr(torch.ops.aten, name)]
    return [getattr(packet, overload) for packet in packets for overload in packet.overloads()]


def on_vk(values: Any) -> bool:
    return any(isinstance(value, torch.Tensor) and value.device.type == "vk" for value in tree_leaves(values))
