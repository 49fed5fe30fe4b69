"""What `check` and `bench` share: the choice of device and cases, and the distance from the CPU's results."""

import argparse
import math
import re
from collections.abc import Sequence
from typing import TypeVar

import torch

from torch_vk import vk

Case = TypeVar("Case")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("pattern", nargs="?", default="", help="take only the cases whose names contain this")
    parser.add_argument("--device", type=int, default=0, metavar="N", help="use vk:N")


def use_device(index: int) -> None:
    if not 0 <= index < vk.device_count():
        raise SystemExit(f"There is no device vk:{index}; the last is vk:{vk.device_count() - 1}")
    vk.set_device(index)
    torch.empty(0, device="vk")  # Opens it, so that a warning does not land in the table.


def select(cases: dict[str, Case], pattern: str) -> dict[str, Case]:
    if chosen := {name: case for name, case in cases.items() if pattern in name}:
        return chosen
    raise SystemExit(f"No case's name contains {pattern!r}. The cases are: {'; '.join(cases)}")


def relative_error(actual: Sequence[torch.Tensor], expected: Sequence[torch.Tensor]) -> float:
    """The largest difference of an element, over the largest magnitude in its tensor. Infinite where NaNs differ."""
    worst = 0.0
    for ours, theirs in zip(actual, expected, strict=True):
        exact = not (theirs.is_floating_point() or theirs.is_complex())
        ours, theirs = ours.detach().cpu(), theirs.detach()
        if ours.shape != theirs.shape or (exact and not ours.equal(theirs)):
            return math.inf
        ours, theirs = ours.to(torch.complex128), theirs.to(torch.complex128)
        finite = theirs.isfinite()
        if not finite.equal(ours.isfinite()) or not ours[~finite].isclose(theirs[~finite], equal_nan=True).all():
            return math.inf
        if finite.any():
            worst = max(worst, float((ours - theirs)[finite].abs().max() / theirs[finite].abs().max().clamp(min=1e-30)))
    return worst


def summarize(error: Exception) -> str:
    return re.sub(r"\s+", " ", f"{type(error).__name__}: {error}")[:300]
