"""The positions that a kernel's nodes share, and how the nodes touch memory along them."""

import functools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import sympy
from torch._inductor.codegen.simd import SIMDKernel
from torch._inductor.loop_body import MemoryUsageType
from torch._inductor.scheduler import SchedulerNode
from torch._inductor.virtualized import V
from torch.utils._ordered_set import OrderedSet
from torch.utils._sympy.functions import FloorDiv
from torch.utils._sympy.symbol import SymT, symbol_is_type

from torch_vk._inductor.codegen.indexing import hint, symbol, unravel

Sizes = Sequence[sympy.Expr]
X_ROW, X_COLUMN, R_ROW, R_COLUMN = map(symbol, ("x_row", "x_column", "r_row", "r_column"))


class Segment(NamedTuple):
    """Nodes that can run in one pass: over all positions, or over the kept ones alone."""

    nodes: list[SchedulerNode]
    reducing: bool


@dataclass(frozen=True)
class Axis:
    """The kept or the reduced positions, as rows. No node has a boundary between dimensions within a row."""

    numel: sympy.Expr
    columns: sympy.Expr

    @classmethod
    def of(cls, numel: sympy.Expr, shapes: list[Sizes]) -> "Axis":
        if all(len(shape) <= 1 for shape in shapes):
            return cls(numel, numel)
        lasts = list(dict.fromkeys(shape[-1] for shape in shapes if len(shape) > 1))
        for size in lasts:
            if all(last == size or V.graph.sizevars.statically_known_multiple_of(last, size) for last in lasts):
                return cls(numel, size)
        return cls(numel, sympy.Integer(math.gcd(*(int(last.as_coeff_Mul()[0]) for last in lasts))))

    @property
    def rows(self) -> sympy.Expr:
        return sympy.S.One if self.numel == self.columns else FloorDiv(self.numel, self.columns)

    def coordinates(self, sizes: Sizes, row: sympy.Expr, column: sympy.Expr) -> list[sympy.Expr]:
        if not sizes:
            return []
        rows_in_last = sympy.S.One if sizes[-1] == self.columns else FloorDiv(sizes[-1], self.columns)
        *leading, last = unravel(row, [*sizes[:-1], rows_in_last])
        return [*leading, last * self.columns + column]


@dataclass(frozen=True)
class Access:
    """A load or a store, at the likely sizes."""

    itemsize: int
    offset: int
    strides: dict[sympy.Symbol, int]  # Of the coordinates on which it depends.
    bytes: int

    def is_aligned(self, along: sympy.Symbol, width: int) -> bool:
        return all(step % width == 0 for name, step in [(None, self.offset), *self.strides.items()] if name != along)


Point = tuple[sympy.Expr, sympy.Expr]  # A row and a column.


def _split(node: SchedulerNode, numel: sympy.Expr, reduced: sympy.Expr) -> tuple[Sequence[Sizes], Any]:
    """The node's kept and reduced sizes. If one of its dimensions spans both, also how to join their coordinates."""
    kept, rest = node.get_ranges()
    if rest or reduced == 1:
        return (kept, rest), None
    split: tuple[Sequence[Sizes], Any] = SIMDKernel._split_iteration_ranges((numel, reduced), (kept, rest))
    return split


class Space:
    def __init__(self, segments: list[Segment], numel: sympy.Expr, reduced: sympy.Expr) -> None:
        self.segments = segments
        self.nodes = [node for segment in segments for node in segment.nodes]
        self._splits = {
            node: _split(node, numel, reduced if reducing else sympy.S.One)
            for nodes, reducing in segments
            for node in nodes
        }
        self.kept = Axis.of(numel, [shapes[0] for shapes, _ in self._splits.values()])
        self.reduced = Axis.of(reduced, [shapes[1] for shapes, _ in self._splits.values()])

    def variables(self, node: SchedulerNode, kept: Point, reduced: Point) -> list[list[sympy.Expr]]:
        """The arguments of the node's body."""
        shapes, getters = self._splits[node]
        flat = self.kept.coordinates(shapes[0], *kept) + self.reduced.coordinates(shapes[1], *reduced)
        return [[getter(flat) for getter in group] for group in getters] if getters else [flat]

    def is_local(self, name: str) -> bool:
        """Whether nothing outside this kernel reads the buffer."""
        names = OrderedSet(node.get_name() for node in self.nodes)
        return bool(V.graph.scheduler.can_buffer_be_removed_through_fusion(name, names))

    @functools.cached_property
    def accesses(self) -> list[Access]:
        extents = {X_ROW: self.kept.rows, X_COLUMN: self.kept.columns}
        extents |= {R_ROW: self.reduced.rows, R_COLUMN: self.reduced.columns}
        sizes = {name: hint(extent) for name, extent in extents.items() if extent != 1}
        x_row, x_column, r_row, r_column = (name if name in sizes else sympy.S.Zero for name in extents)
        found = dict.fromkeys(self._indices((x_row, x_column), (r_row, r_column)))
        return [_measure(index, V.graph.get_dtype(name).itemsize, sizes) for name, index in found]

    def _indices(self, kept: Point, reduced: Point) -> Iterator[tuple[str, sympy.Expr]]:
        made = {name for node in self.nodes for name in node.get_buffer_names()}
        for node in self.nodes:
            indices = node._body.indexing_from_args(self.variables(node, kept, reduced))
            for kind in (MemoryUsageType.LOAD, MemoryUsageType.STORE):
                for entry in node._body.memory_usage[kind]:
                    name = str(entry.buffer_name)
                    if not (name in made if kind == MemoryUsageType.LOAD else self.is_local(name)):
                        yield name, indices[entry.index_name]


def _measure(index: sympy.Expr, itemsize: int, sizes: dict[sympy.Symbol, int]) -> Access:
    origin = {
        name: sympy.Integer(0 if name in sizes or symbol_is_type(name, SymT.INDIRECT) else hint(name))
        for name in index.free_symbols
    }

    def at(point: dict[sympy.Symbol, sympy.Expr]) -> int:
        return int(sympy.expand(index.xreplace(origin | point), identity=True))

    offset = at({})
    strides = {name: at({name: sympy.S.One}) - offset for name in sizes if name in origin}
    gathers = any(symbol_is_type(name, SymT.INDIRECT) for name in origin)
    return Access(
        itemsize, offset, strides, itemsize * math.prod(sizes[name] for name in (sizes if gathers else strides))
    )
