"""Chooses how threads cover a kernel's positions, so that neighbouring threads touch neighbouring memory."""

import enum
from dataclasses import dataclass

import sympy

from torch_vk._inductor.codegen.indexing import ceil_div, hint
from torch_vk._inductor.codegen.space import R_COLUMN, X_COLUMN, X_ROW, Access, Axis, Space
from torch_vk.vk.properties import DeviceProperties

VECTOR_BYTES = 16
LINE_BYTES = 128  # Threads side by side should cover a cache line.
THREADS_PER_UNIT = 1024  # Enough loads in flight to hide the memory's latency.
MOST_HELD = 32  # The elements of a row that a thread keeps in registers. More would leave room for too few threads.
LOOP_STEPS = 4  # Loads in flight in each thread of a loop.
POINTWISE_STEPS = 2  # Twice as many where they share something that is broadcast. More take too many registers.
FEW_REGISTERS = (
    128  # With no more than these for each thread, as on Intel's GPUs, a kernel of many tensors would spill.
)
MOST_SERIAL = 16  # The vectors that a thread reduces while the device has room, before a second dispatch pays.


class Walk(enum.Enum):
    """Where a thread's vectors lie."""

    ALONG = enum.auto()  # Pointwise: in one row.
    DOWN = enum.auto()  # Pointwise: in one column.
    TILE = enum.auto()  # Pointwise: in neighbouring rows, so that a transposed operand has vectors too.
    ROWS = enum.auto()  # A reduction, with vectors of reduced elements.
    COLUMNS = enum.auto()  # A reduction, with vectors of kept elements.


@dataclass(frozen=True)
class Tiling:
    walk: Walk
    threads: int
    width: int
    steps: int
    threads_per_result: int = 1  # Those of a group that reduce together.
    looped: bool = False  # Else a reduction's elements stay in registers.
    splits: sympy.Expr = sympy.S.One  # The groups that share a result, whose parts a second kernel merges.
    interleaved: bool = False  # Whether neighbouring threads have neighbouring results, rather than the same one.
    threads_per_row: int = 1  # Those that are side by side in a tile.


def _power_below(number: int) -> int:
    return 1 << max(number, 1).bit_length() - 1


def _power_above(number: int) -> int:
    return 1 << max(number - 1, 0).bit_length()


def _contiguous(accesses: list[Access], along: sympy.Symbol) -> list[Access]:
    return [access for access in accesses if abs(access.strides.get(along, 0)) == 1]


def _traffic(accesses: list[Access]) -> int:
    return sum(access.bytes for access in accesses)


def _width(accesses: list[Access], along: sympy.Symbol, length: sympy.Expr) -> int:
    """The longest vector that most of the traffic can move at once."""
    vectors = _contiguous(accesses, along)
    if not vectors:
        return 1
    itemsizes = [access.itemsize for access in vectors if 16 * access.bytes >= _traffic(vectors)] or [4]
    width = min(VECTOR_BYTES // min(itemsizes), 2 * VECTOR_BYTES // max(itemsizes), 8)
    while width > 1:
        aligned = _traffic([access for access in vectors if access.is_aligned(along, width)])
        wasteful = length.is_Integer and length % width != 0 and length < 4 * width
        if 2 * aligned >= _traffic(vectors) and not wasteful:
            break
        width //= 2
    return width


def vectors_in(axis: Axis, width: int) -> sympy.Expr:
    return axis.rows * ceil_div(axis.columns, width)


class Tiler:
    def __init__(self, device: DeviceProperties) -> None:
        self.threads = min(256, _power_below(device.max_threads_per_group))
        # Each kind of reduction takes up to 24 bytes of shared memory for each thread.
        self.most_threads = min(
            512, _power_below(min(device.max_threads_per_group, device.shared_memory_per_group // 64))
        )
        self.capacity = device.multi_processor_count * THREADS_PER_UNIT
        self.registers = device.registers_per_thread

    def choose(self, space: Space) -> Tiling:
        accesses = space.accesses
        if space.reduced.numel == 1:
            return self._pointwise(space.kept, accesses)
        if _traffic(_contiguous(accesses, X_COLUMN)) > _traffic(_contiguous(accesses, R_COLUMN)):
            width = _width(accesses, X_COLUMN, space.kept.columns)
            vectors = hint(vectors_in(space.kept, width))
            side_by_side, most_steps = hint(space.kept.columns) // width, self._most_steps(accesses, X_COLUMN, width)
            return self._interleaved(Walk.COLUMNS, vectors, side_by_side, space.reduced.numel, width, most_steps)
        reduced, width = space.reduced, _width(accesses, R_COLUMN, space.reduced.columns)
        most_steps = self._most_steps(accesses, R_COLUMN, width)
        # Where each result takes one vector from every row of a matrix, as a group's channels do, vectors are columns.
        beside = [access for access in accesses if access.strides.get(X_COLUMN) == width]
        if reduced.columns == width and reduced.rows != 1 and 2 * _traffic(beside) > _traffic(accesses):
            results, side_by_side = hint(space.kept.numel), hint(space.kept.columns)
            return self._interleaved(Walk.ROWS, results, side_by_side, reduced.rows, width, most_steps)
        return self._rows(space.kept.numel, reduced, width, most_steps)

    def merging(self, kept: Axis, splits: sympy.Expr) -> Tiling:
        """For the parts of a split reduction, which lie in one row for each split. They are few: latency counts."""
        across = min(_power_above(hint(kept.numel)), 8)
        per_result = min(_power_above(hint(splits) if splits.is_Integer else self.threads), self.most_threads // across)
        return Tiling(
            Walk.COLUMNS, max(per_result * across, 64), 1, LOOP_STEPS, per_result, looped=True, interleaved=True
        )

    def _most_steps(self, accesses: list[Access], along: sympy.Symbol, width: int) -> int:
        """How many vectors of each tensor fit a thread's registers, with an eighth left for indices."""
        if self.registers > FEW_REGISTERS:
            return MOST_HELD
        words = sum(max(access.itemsize // 4, 1) for access in accesses if along in access.strides)
        return _power_below(self.registers * 7 // 8 // (width * max(words, 1)))

    def _pointwise(self, axis: Axis, accesses: list[Access]) -> Tiling:
        width = _width(accesses, X_COLUMN, axis.columns)
        most_steps = self._most_steps(accesses, X_COLUMN, width)
        transposed = [access for access in _contiguous(accesses, X_ROW) if abs(access.strides.get(X_COLUMN, 0)) > 1]
        if transposed and 8 * _traffic(transposed) >= _traffic(accesses):
            steps = min(_width(transposed, X_ROW, axis.rows), most_steps)
            while steps > 1 and not (axis.rows.is_Integer and axis.rows % steps == 0):
                steps //= 2
            across = min(8, _power_above(hint(axis.columns) // width))
            return Tiling(Walk.TILE, self.threads, width, steps, threads_per_row=across)

        vectors, rows = hint(ceil_div(axis.columns, width)), hint(axis.rows)
        of_rows = sum(set(access.strides) == {X_ROW} for access in accesses)
        of_columns = sum(set(access.strides) == {X_COLUMN} for access in accesses) if rows > 1 else 0
        most = POINTWISE_STEPS * (4 if width == 1 else 2 if width == 2 or of_rows + of_columns > 0 else 1)
        steps = min(most, most_steps, _power_below(rows * vectors // (2 * self.capacity)))
        down = rows >= 4 * steps and (of_columns > of_rows or vectors < 32 * steps)
        return Tiling(Walk.DOWN if down else Walk.ALONG, self.threads, width, steps)

    def _rows(self, results: sympy.Expr, reduced: Axis, width: int, most_steps: int) -> Tiling:
        vectors = vectors_in(reduced, width)
        rows, length = max(hint(results), 1), max(hint(vectors), 1)
        loop_steps = min(LOOP_STEPS * (2 if width == 1 else 1), most_steps)
        # With many rows, fewer threads for each spend less on meeting. With few, more threads fill the device.
        share = min(loop_steps, _power_below(rows * length // self.capacity))
        per_result = max(_power_above(-(-length // share)), min(_power_above(length), 8))
        per_result = (
            min(per_result, self.most_threads) if vectors.is_Integer else min(max(per_result, 32), self.most_threads)
        )
        steps = -(-length // per_result)
        threads = max(per_result, min(self.threads, 128))
        if vectors.is_Integer and steps <= min(MOST_HELD // width, most_steps):
            return Tiling(Walk.ROWS, threads, width, steps, per_result)
        steps = min(loop_steps, _power_above(steps))
        # A whole tensor's size may grow without bound after it is compiled.
        if results == 1 and not vectors.is_Integer:
            return Tiling(
                Walk.ROWS, self.threads, width, steps, self.threads, True, self._splits(vectors, self.threads, 1)
            )
        splits = self._splits(vectors, per_result, rows) if length > MOST_SERIAL * per_result else sympy.S.One
        return Tiling(Walk.ROWS, threads, width, steps, per_result, True, splits)

    def _interleaved(
        self, walk: Walk, vectors: int, side_by_side: int, reduced: sympy.Expr, width: int, most_steps: int
    ) -> Tiling:
        vectors, length = max(vectors, 1), max(hint(reduced), 1 if reduced.is_Integer else 128)  # It may grow.
        across = min(_power_above(side_by_side), max(LINE_BYTES // VECTOR_BYTES, 32 // width))
        per_result = min(
            self.threads // across, _power_above(self.capacity // vectors), _power_above(length // LOOP_STEPS)
        )
        steps = min(LOOP_STEPS, most_steps, -(-length // per_result))
        splits = self._splits(reduced, per_result, vectors) if length > MOST_SERIAL * per_result else sympy.S.One
        looped = not reduced.is_Integer or length > per_result * steps
        return Tiling(walk, self.threads, width, steps, per_result, looped, splits, interleaved=True)

    def _splits(self, length: sympy.Expr, per_result: int, results: int) -> sympy.Expr:
        """As many as fill the device, if each thread then still has work."""
        return sympy.Max(
            1, sympy.Min(self.capacity // (results * per_result), ceil_div(length, per_result * 2 * LOOP_STEPS))
        )
