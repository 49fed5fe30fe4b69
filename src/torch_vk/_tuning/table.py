"""What is stored for a device. csrc/kernels/tuning/table.h reads its text."""

from dataclasses import dataclass, field
from typing import Literal, NamedTuple

import torch

from torch_vk.vk._utils import native

Fault = Literal["wrong", "refused"]


class Rates(NamedTuple):
    """Bytes moved and multiplications in a second."""

    memory: float
    float32: float
    float16: float
    bfloat16: float
    float64: float
    int8: float
    int64: float
    # Whether plain kernels are the faster, and the matrix units are therefore left unused.
    slow_float16_matrices: bool = False
    slow_bfloat16_matrices: bool = False

    def of(self, dtype: torch.dtype) -> float:
        return float(getattr(self, str(dtype).removeprefix("torch.")))


class TimedShape(NamedTuple):
    kind: int
    traits: int
    sizes: tuple[int, ...]
    speeds: dict[int, list[float]]  # By key, the seconds of each term of `fit.terms`.


@dataclass
class Table:
    rates: Rates
    compute_units: int = 1
    faults: dict[tuple[int, int], Fault] = field(default_factory=dict)  # By kind and key.
    shapes: list[TimedShape] = field(default_factory=list)

    def use(self) -> None:
        """On the current device, in this process only."""
        native.use_table(self._text())

    def store(self) -> str:
        """For the current device, in later processes. Returns the file's path."""
        return str(native.store_table(self._text()))

    def _text(self) -> str:
        memory, float32, float16, bfloat16, float64, int8, int64, *slow = self.rates
        lines: list[list[object]] = [
            # A launch counts bytes' products as float32's, and both half types alike.
            ["rates", memory, min(float32, int8), min(float16, bfloat16), float64, int64, *map(int, slow)],
            ["units", self.compute_units],
        ]
        lines += ([fault, kind, key] for (kind, key), fault in self.faults.items())
        for shape in self.shapes:
            lines.append(["shape", shape.kind, shape.traits, *shape.sizes, len(shape.speeds)])
            lines += ([key, *(f"{factor:.4g}" for factor in factors)] for key, factors in shape.speeds.items())
        return "\n".join(" ".join(map(str, line)) for line in lines)
