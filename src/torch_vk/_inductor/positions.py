"""Where a thread is in a kernel's space, under a tiling.

A position past the end is clamped, so that loads need no branch and every thread reaches every barrier. A flag then
keeps it from having an effect.
"""

import sympy
import torch
from torch.utils._sympy.functions import FloorDiv

from torch_vk._inductor.indexing import Indexer, ceil_div, symbol, unravel
from torch_vk._inductor.program import ELEMENT, STEP, UNIFORM, Value
from torch_vk._inductor.space import Axis, Point
from torch_vk._inductor.tiling import Tiling, Walk, runs_in

E, S = symbol("e"), symbol("s")
ZERO = sympy.S.Zero


class Positions:
    def __init__(self, indexer: Indexer, tiling: Tiling, kept: Axis, reduced: Axis) -> None:
        self.indexer, self.program, self.tiling, self.reduced_axis = indexer, indexer.program, tiling, reduced
        self.e = self._counter(E, tiling.width)
        self.s = self._counter(S, tiling.steps)
        self.thread = self._given("thread", "int(thread_id())", tiling.threads)
        self.split = self._given("split", "group_id().y", tiling.splits)
        if tiling.width > 1:
            indexer.runs[E] = tiling.width

        self.flags: list[Value] = []  # All are true where a run exists.
        self.count: Value | None = None  # How many of the run's elements exist, if rows end within a run.
        self.reduced: Point = (ZERO, ZERO)
        self.lane = ZERO
        if tiling.walk in (Walk.ROWS, Walk.COLUMNS):
            self.kept = self._results(kept)
        else:
            self.kept = self._tile(kept) if tiling.walk == Walk.TILE else self._pointwise(kept)
        self._outside = (list(self.flags), self.count)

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
        value, bounds = indexer.offset(position), indexer.bounds(position)
        if not (safe or (limit.is_Integer and bounds is not None and bounds.upper < limit)):
            end = indexer.offset(limit)
            self.flags.append(indexer.operations.value(torch.bool, "is_below({0}, {1})", value, end))
            value = indexer.make("min({0}, {1} - 1)", value, end)
        return indexer.bind(symbol(name), value, limit) if limit != 1 else ZERO

    def _column(self, run: sympy.Expr, axis: Axis) -> sympy.Expr:
        width, indexer = self.tiling.width, self.indexer
        if width > 1 and axis.columns % width != 0:
            self.count = indexer.make("int(min({0}, WIDTH))", indexer.offset(axis.columns - width * run), type="int")
        return width * run + self.e

    def _point(self, name: str, position: sympy.Expr, axis: Axis, in_runs: bool) -> Point:
        """The row and column of a position that counts runs, or else elements."""
        length = ceil_div(axis.columns, self.tiling.width) if in_runs else axis.columns
        row, column = unravel(position, [axis.rows, length])
        row = self._below(f"{name}_row", row, axis.rows, safe=True)
        column = self._below(f"{name}_run", column, length, safe=True)
        return row, self._column(column, axis) if in_runs else column

    def _pointwise(self, axis: Axis) -> Point:
        tiling, down = self.tiling, self.tiling.walk == Walk.DOWN
        rows, runs = axis.rows, ceil_div(axis.columns, tiling.width)
        shape = [ceil_div(rows, tiling.steps), runs] if down else [rows, ceil_div(runs, tiling.steps)]
        group = self._group(ceil_div(shape[0] * shape[1], tiling.threads))
        row, run = unravel(self._below("place", group * tiling.threads + self.thread, shape[0] * shape[1]), shape)
        row, run = (row + self.s * shape[0], run) if down else (row, run + self.s * shape[1])
        row = self._below("x_row", row, rows, safe=not down or shape[0] * tiling.steps == rows)
        run = self._below("x_run", run, runs, safe=down or shape[1] * tiling.steps == runs)
        return row, self._column(run, axis)

    def _tile(self, axis: Axis) -> Point:
        tiling = self.tiling
        bands, runs = FloorDiv(axis.rows, sympy.Integer(tiling.steps)), ceil_div(axis.columns, tiling.width)
        high, wide = sympy.Integer(tiling.threads // tiling.lanes), sympy.Integer(tiling.lanes)
        tiles = [ceil_div(bands, high), ceil_div(runs, wide)]
        tile, within = unravel(self._group(tiles[0] * tiles[1]), tiles), unravel(self.thread, [high, wide])
        band = self._below("x_band", tile[0] * high + within[0], bands)
        run = self._below("x_run", tile[1] * wide + within[1], runs)
        if tiling.steps > 1:
            self.indexer.runs[S] = tiling.steps
        return tiling.steps * band + self.s, self._column(run, axis)

    def _results(self, axis: Axis) -> Point:
        tiling, in_runs = self.tiling, self.tiling.walk == Walk.COLUMNS
        lanes, across = sympy.Integer(tiling.lanes), sympy.Integer(tiling.threads // tiling.lanes)
        if tiling.interleaved:
            self.lane, place = unravel(self.thread, [lanes, across])
        else:
            place, self.lane = unravel(self.thread, [across, lanes])
        results = runs_in(axis, tiling.width) if in_runs else axis.numel
        position = self._below("x_place", self._group(ceil_div(results, across)) * across + place, results)
        return self._point("x", position, axis, in_runs)

    def enter(self) -> None:
        """Starts a pass over the reduced elements."""
        tiling, axis, in_runs = self.tiling, self.reduced_axis, self.tiling.walk == Walk.ROWS
        length = runs_in(axis, tiling.width) if in_runs else axis.numel
        stride = tiling.lanes * tiling.steps
        position = self.lane + tiling.lanes * self.s
        if tiling.looped:
            ends = [self.indexer.offset(end) for end in (self.split, ceil_div(length, stride), tiling.splits)]
            self.program.loop("for (Index turn = {0}; turn < {1}; turn += {2})", *ends)
            turn = self.program.add(Value("Index", "turn", loops=STEP, inline=True))
            position += stride * self.indexer.bind(symbol("turn"), turn, ceil_div(length, stride))
        self.reduced = self._point("r", self._below("r_place", position, length), axis, in_runs)

    def leave(self) -> None:
        self.flags, self.count = list(self._outside[0]), self._outside[1]
        self.reduced = (ZERO, ZERO)
        self.program.next_phase()
