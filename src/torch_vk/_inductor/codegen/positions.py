"""Where a thread is in a kernel's space, under a tiling.

A position past the end is clamped, so that loads need no branch and every thread reaches every barrier. A flag then
keeps it from having an effect.
"""

from dataclasses import dataclass, field

import sympy
import torch
from torch.utils._sympy.functions import FloorDiv

from torch_vk._inductor.codegen.indexing import E, Indexer, S, ceil_div, symbol, unravel
from torch_vk._inductor.codegen.program import ELEMENT, STEP, UNIFORM, Value
from torch_vk._inductor.codegen.space import Axis, Point
from torch_vk._inductor.codegen.tiling import Tiling, Walk, vectors_in

ZERO = sympy.S.Zero


@dataclass
class Coverage:
    """Which of a thread's elements exist. The others are copies, made by clamping."""

    flags: list[Value] = field(default_factory=list)  # All are true where a vector exists.
    count: Value | None = None  # How many of the vector's elements exist, if rows end within a vector.


class Positions:
    def __init__(self, indexer: Indexer, tiling: Tiling, kept: Axis, reduced: Axis) -> None:
        self.indexer, self.program, self.tiling, self.reduced_axis = indexer, indexer.program, tiling, reduced
        self.limits: set[sympy.Expr] = set()  # None exceeds the count of positions.
        self.e = self._counter(E, tiling.width)
        self.s = self._counter(S, tiling.steps)
        self.thread = self._given("thread", "int(thread_id())", tiling.threads)
        self.split = self._given("split", "group_id().y", tiling.splits)
        if tiling.width > 1:
            indexer.vectors[E] = tiling.width

        self.coverage = Coverage()
        self.reduced: Point = (ZERO, ZERO)
        self.rank = ZERO  # Among the threads that reduce together.
        if tiling.walk in (Walk.ROWS, Walk.COLUMNS):
            self.kept = self._results(kept)
        else:
            self.kept = self._tile(kept) if tiling.walk == Walk.TILE else self._pointwise(kept)
        self._outside = (list(self.coverage.flags), self.coverage.count)

    def _counter(self, name: sympy.Symbol, length: int) -> sympy.Expr:
        value = Value("int", name.name, loops=ELEMENT if name == E else STEP, inline=True)
        return self.indexer.bind(name, self.program.add(value), length) if length > 1 else ZERO

    def _given(self, name: str, text: str, limit: sympy.Expr | int, loops: frozenset[str] = UNIFORM) -> sympy.Expr:
        value = self.program.add(Value("Index", f"Index({text})", loops=loops, inline=True))
        return self.indexer.bind(symbol(name), value, limit) if limit != 1 else ZERO

    def _group(self, groups: sympy.Expr) -> sympy.Expr:
        self.groups = groups
        return self._given("group", "group_id().x", groups)

    def _below(self, name: str, position: sympy.Expr, limit: sympy.Expr, safe: bool = False) -> sympy.Expr:
        indexer = self.indexer
        self.limits.add(limit)
        value, bounds = indexer.offset(position), indexer.bounds(position)
        if not (safe or (limit.is_Integer and bounds is not None and bounds.upper < limit)):
            end = indexer.offset(limit)
            self.coverage.flags.append(indexer.arithmetic.value(torch.bool, "is_below({0}, {1})", value, end))
            value = indexer.make("min({0}, {1} - 1)", value, end)
        return indexer.bind(symbol(name), value, limit) if limit != 1 else ZERO

    def _column(self, vector: sympy.Expr, axis: Axis) -> sympy.Expr:
        width, indexer = self.tiling.width, self.indexer
        if width > 1 and axis.columns % width != 0:
            self.coverage.count = indexer.make(
                "int(min({0}, WIDTH))", indexer.offset(axis.columns - width * vector), type="int"
            )
        return width * vector + self.e

    def _point(self, name: str, position: sympy.Expr, axis: Axis, in_vectors: bool) -> Point:
        """The row and column of a position that counts vectors, or else elements."""
        length = ceil_div(axis.columns, self.tiling.width) if in_vectors else axis.columns
        row, column = unravel(position, [axis.rows, length])
        row = self._below(f"{name}_row", row, axis.rows, safe=True)
        column = self._below(f"{name}_vector", column, length, safe=True)
        return row, self._column(column, axis) if in_vectors else column

    def _pointwise(self, axis: Axis) -> Point:
        tiling, down = self.tiling, self.tiling.walk == Walk.DOWN
        rows, vectors = axis.rows, ceil_div(axis.columns, tiling.width)
        shape = [ceil_div(rows, tiling.steps), vectors] if down else [rows, ceil_div(vectors, tiling.steps)]
        group = self._group(ceil_div(shape[0] * shape[1], tiling.threads))
        row, vector = unravel(self._below("place", group * tiling.threads + self.thread, shape[0] * shape[1]), shape)
        row, vector = (row + self.s * shape[0], vector) if down else (row, vector + self.s * shape[1])
        row = self._below("x_row", row, rows, safe=not down or shape[0] * tiling.steps == rows)
        vector = self._below("x_vector", vector, vectors, safe=down or shape[1] * tiling.steps == vectors)
        return row, self._column(vector, axis)

    def _tile(self, axis: Axis) -> Point:
        tiling = self.tiling
        bands, vectors = FloorDiv(axis.rows, sympy.Integer(tiling.steps)), ceil_div(axis.columns, tiling.width)
        high, wide = sympy.Integer(tiling.threads // tiling.threads_per_row), sympy.Integer(tiling.threads_per_row)
        tiles = [ceil_div(bands, high), ceil_div(vectors, wide)]
        tile, within = unravel(self._group(tiles[0] * tiles[1]), tiles), unravel(self.thread, [high, wide])
        band = self._below("x_band", tile[0] * high + within[0], bands)
        vector = self._below("x_vector", tile[1] * wide + within[1], vectors)
        if tiling.steps > 1:
            self.indexer.vectors[S] = tiling.steps
        return tiling.steps * band + self.s, self._column(vector, axis)

    def _results(self, axis: Axis) -> Point:
        tiling, in_vectors = self.tiling, self.tiling.walk == Walk.COLUMNS
        per_result = sympy.Integer(tiling.threads_per_result)
        across = sympy.Integer(tiling.threads // tiling.threads_per_result)
        if tiling.interleaved:
            self.rank, place = unravel(self.thread, [per_result, across])
        else:
            place, self.rank = unravel(self.thread, [across, per_result])
        results = vectors_in(axis, tiling.width) if in_vectors else axis.numel
        position = self._below("x_place", self._group(ceil_div(results, across)) * across + place, results)
        return self._point("x", position, axis, in_vectors)

    def is_first(self) -> list[Value]:
        """The flags of the thread that stores a result, among those that reduced it together."""
        if self.rank == 0:
            return []
        return [self.indexer.arithmetic.value(torch.bool, "{0} == 0", self.indexer.offset(self.rank))]

    def enter(self) -> None:
        """Starts a pass over the reduced elements."""
        tiling, axis, in_vectors = self.tiling, self.reduced_axis, self.tiling.walk == Walk.ROWS
        length = vectors_in(axis, tiling.width) if in_vectors else axis.numel
        stride = tiling.threads_per_result * tiling.steps
        position = self.rank + tiling.threads_per_result * self.s
        if tiling.looped:
            ends = [self.indexer.offset(end) for end in (self.split, ceil_div(length, stride), tiling.splits)]
            self.program.loop("for (Index turn = {0}; turn < {1}; turn += {2})", *ends)
            turn = self.program.add(Value("Index", "turn", loops=STEP, inline=True))
            position += stride * self.indexer.bind(symbol("turn"), turn, ceil_div(length, stride))
        self.reduced = self._point("r", self._below("r_place", position, length), axis, in_vectors)

    def leave(self) -> None:
        self.coverage.flags, self.coverage.count = list(self._outside[0]), self._outside[1]
        self.reduced = (ZERO, ZERO)
        self.program.next_phase()
