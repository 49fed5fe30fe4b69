"""Inductor's reductions: each thread accumulates its share, and the threads of a result then merge theirs."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass, field

import sympy
import torch
from torch._inductor.scheduler import SchedulerNode

from torch_vk._inductor.codegen.indexing import python
from torch_vk._inductor.codegen.memory import Memory
from torch_vk._inductor.codegen.positions import Positions
from torch_vk._inductor.codegen.program import BOTH, ELEMENT, UNIFORM, Argument, Value
from torch_vk._inductor.codegen.reducers import Reducer, reducer_for
from torch_vk._inductor.codegen.space import Space
from torch_vk._inductor.codegen.tiling import Walk


@dataclass
class Parts:
    """What the groups of a split reduction leave for the kernel that merges them: a row of results for each split."""

    name: str
    splits: sympy.Expr
    results: sympy.Expr
    fields: dict[torch.dtype, int] = field(default_factory=dict)  # How many such matrices each dtype's buffer holds.
    places: dict[SchedulerNode, list[int]] = field(default_factory=dict)  # Those of each node's reduction.

    def buffer(self, dtype: torch.dtype) -> str:
        return f"{self.name}_{str(dtype).removeprefix('torch.')}"

    def reserve(self, dtype: torch.dtype) -> int:
        self.fields[dtype] = self.fields.get(dtype, 0) + 1
        return self.fields[dtype] - 1

    def allocations(self, device: torch.device) -> list[str]:
        sizes = {dtype: python(count * self.splits * self.results) for dtype, count in self.fields.items()}
        return [f"{self.buffer(d)} = torch.empty({size}, dtype={d}, device='{device}')" for d, size in sizes.items()]


@dataclass(eq=False)
class Accumulator:
    """Stands for a reduction's result until its pass ends."""

    reducer: Reducer
    state: str  # The thread's own.
    nodes: list[SchedulerNode] = field(default_factory=list)


Result = tuple[Accumulator, int]  # With the number of a field.


class Reductions:
    """With `parts`, they are one half of a split reduction: the one that writes them if the tiling splits."""

    def __init__(self, memory: Memory, positions: Positions, space: Space, parts: Parts | None) -> None:
        self.memory, self.positions, self.space = memory, positions, space
        self.arithmetic, self.program, self.tiling = memory.arithmetic, memory.program, positions.tiling
        self._parts_in = parts if self.tiling.splits == 1 else None
        self._parts_out = None if self._parts_in else parts
        self._in_columns = self.tiling.walk == Walk.COLUMNS
        self._accumulators: dict[object, Accumulator] = {}
        self._stores: list[tuple[SchedulerNode, str, sympy.Expr, Result]] = []
        self._names = itertools.count()

    def reduction(
        self,
        node: SchedulerNode,
        dtype: torch.dtype,
        src_dtype: torch.dtype,
        kind: str,
        value: Value | tuple[Value, ...],
    ) -> Result | tuple[Result, ...]:
        reducer = reducer_for(kind, src_dtype, self.arithmetic)
        key = (reducer, tuple(self._parts_in.places[node]) if self._parts_in else value)
        if key not in self._accumulators:
            self.program.preamble |= dict.fromkeys(['#include "lib/fused_reduce.glsl"', reducer.definition])
            self._accumulators[key] = self._accumulate(reducer, self._operands(node, reducer, kind, value))
        accumulator = self._accumulators[key]
        accumulator.nodes.append(node)
        results = tuple((accumulator, place) for place in range(len(reducer.fields)))
        return results if kind.startswith("welford") else results[-1]

    def store_reduction(self, node: SchedulerNode, name: str, index: sympy.Expr, value: Result) -> None:
        self._stores.append((node, name, index, value))

    def finish(self) -> Iterator[tuple[SchedulerNode, str, sympy.Expr, Value]]:
        """Ends a pass. Yields the stores of its results, unless they are parts that another kernel must merge."""
        fields = {accumulator: self._merge(accumulator) for accumulator in self._accumulators.values()}
        if self._parts_out:
            for accumulator, values in fields.items():
                self._write_parts(self._parts_out, accumulator, values)
        else:
            for node, name, index, (accumulator, place) in self._stores:
                yield node, name, index, fields[accumulator][place]
        self._accumulators, self._stores = {}, []

    def _operands(
        self, node: SchedulerNode, reducer: Reducer, kind: str, value: Value | tuple[Value, ...]
    ) -> list[Value]:
        row, column = self.positions.reduced
        if parts := self._parts_in:
            places = zip(parts.places[node], reducer.fields, strict=True)
            return [self.memory.read(*self._part(parts, dtype, place, column)) for place, (_, dtype) in places]
        operands = list(value) if isinstance(value, tuple) else [value]
        if kind.startswith("arg") and len(operands) == 1:
            operands.append(self.memory.indexer.offset(sympy.expand(row * self.space.reduced.columns + column)))
        return operands

    def _variable(self, type: str, initial: str) -> str:
        """One for each result of the thread."""
        name, declarations = f"total{next(self._names)}", self.program.phases[-1].declarations
        if self._in_columns:
            declarations.append(f"{type} {name}[WIDTH]; EACH_ELEMENT {name}[e] = {initial};")
            return f"{name}[e]"
        declarations.append(f"{type} {name} = {initial};")
        return name

    def _accumulate(self, reducer: Reducer, operands: list[Value]) -> Accumulator:
        operands[0] = self.arithmetic.to_dtype(operands[0], reducer.fields[0][1])
        total = state = self._variable(reducer.state, reducer.initial)
        update = f"{total} = {reducer.name}_merge({total}, {reducer.compose()});"
        if len(operands) < len(reducer.fields):
            first = self._variable(str(operands[0].type), "0")
            update, state = f"{reducer.name}_add({total}, {first}, {{0}});", f"{reducer.name}_settle({total}, {first})"
        exists = self.arithmetic.all_of(self.memory.predicates.existing())
        self.program.effect(f"if ({{{len(operands)}}}) {update}", *operands, exists, loops=BOTH)
        return Accumulator(reducer, state)

    def _merge(self, accumulator: Accumulator) -> list[Value]:
        reducer, tiling, text, arithmetic = accumulator.reducer, self.tiling, accumulator.state, self.arithmetic
        if (together := tiling.threads_per_result) > 1:
            threads = f"{tiling.threads // together}, THREADS" if tiling.interleaved else together
            text = f"{reducer.name}_reduce({text}, {threads})"
        state = self.program.add(Value(reducer.state, text, loops=ELEMENT if self._in_columns else UNIFORM))
        return [
            arithmetic.value(dtype, f"{arithmetic.type_of(dtype)}({{0}}{path})", state)
            for path, dtype in reducer.fields
        ]

    def _part(self, parts: Parts, dtype: torch.dtype, place: int, split: sympy.Expr) -> tuple[Argument, sympy.Expr]:
        row, column = self.positions.kept
        index = (place * parts.splits + split) * parts.results + row * self.space.kept.columns + column
        return self.memory.pointer(parts.buffer(dtype), dtype), index

    def _write_parts(self, parts: Parts, accumulator: Accumulator, values: list[Value]) -> None:
        dtypes = [dtype for _, dtype in accumulator.reducer.fields]
        places = [parts.reserve(dtype) for dtype in dtypes]
        parts.places |= dict.fromkeys(accumulator.nodes, places)
        for dtype, place, value in zip(dtypes, places, values, strict=True):
            self.memory.write(*self._part(parts, dtype, place, self.positions.split), value, self.positions.is_first())
