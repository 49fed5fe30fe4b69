"""Which thread holds which element of a cooperative matrix of 16-bit operands and 32-bit sums, on GPUs that we lack.

AMD's and Intel's are read from Mesa 26.1: radv_nir_lower_cooperative_matrix.c and brw_nir_lower_cooperative_matrix.c.
NVIDIA's are those of its `mma.m16n8k16` instruction.
"""

from collections.abc import Callable
from dataclasses import dataclass


@dataclass(frozen=True)
class Share:
    length: int
    place: Callable[[int, int], tuple[int, int]]  # From a lane and an element's number to its row and column.

    def transposed(self):
        return Share(self.length, lambda lane, element: self.place(lane, element)[::-1])


@dataclass(frozen=True)
class Layout:
    lanes: int
    shape: tuple[int, int, int]
    sum: Share
    left: Share
    right: Share


def rdna3():
    """Every sixteen lanes hold a whole copy of an operand."""
    right = Share(16, lambda lane, i: (i, lane % 16))
    return Layout(
        32, (16, 16, 16), Share(8, lambda lane, i: (2 * i + lane // 16, lane % 16)), right.transposed(), right
    )


def rdna4():
    share = Share(8, lambda lane, i: (lane // 16 * 8 + i, lane % 16))
    return Layout(32, (16, 16, 16), share, share.transposed(), share)


def intel(lanes):
    """A register of the left operand holds pairs of neighbours, of one row on Arc A and of two on Xe2."""
    left = Share(128 // lanes, lambda lane, i: (i // 2 * (lanes // 8) + lane // 8, lane % 8 * 2 + i % 2))
    return Layout(
        lanes, (8, lanes, 16), Share(8, lambda lane, i: (i, lane)), left, Share(16, lambda lane, i: (i, lane))
    )


def nvidia(columns):
    def place(lane, i):
        return lane // 4 + i // 2 % 2 * 8, lane % 4 * 2 + i % 2 + i // 4 * 8

    right = Share(columns // 2, lambda lane, i: (lane % 4 * 2 + i % 2 + i // 2 % 2 * 8, lane // 4 + i // 4 * 8))
    return Layout(32, (16, columns, 16), Share(columns // 2, place), Share(8, place), right)


# By the names of devices.py. Arc A uses its matrices only if it is told to.
LAYOUTS = {
    **dict.fromkeys(("rdna3", "rdna3.5"), rdna3()),
    "rdna4": rdna4(),
    "arc-a": intel(8),
    **dict.fromkeys(("lunar-lake", "battlemage"), intel(16)),
}
