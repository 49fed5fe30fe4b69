"""Inductor's operations on memory and positions: loads, stores, masks, checked indices and random numbers."""

import contextlib
import functools
import itertools
import operator
from collections.abc import Callable, Iterator

import sympy
import torch
from torch._inductor.virtualized import V
from torch.utils._sympy.functions import FloorDiv, ModularIndexing

from torch_vk._inductor.indexing import Indexer, is_multiple, python, symbol
from torch_vk._inductor.operations import HALVES, Operations, dtype_of
from torch_vk._inductor.positions import E, Positions
from torch_vk._inductor.program import LENGTH, LOOP, Argument, Program, Value
from torch_vk._inductor.space import Axis
from torch_vk._inductor.tiling import Tiling
from torch_vk.vk._kernel import pointer_type

CHECKED_NAME = "torch.compile"  # The operator that an IndexError names.


class Memory(Operations):
    def __init__(self, tiling: Tiling, kept: Axis, reduced: Axis, has_float64: bool) -> None:
        super().__init__(Program(tiling.width, tiling.steps), has_float64)
        self.tiling = tiling
        self.indexer = Indexer(self)
        self.positions = Positions(self.indexer, tiling, kept, reduced)
        self.masks: list[Value] = []  # Loads happen only where all are true.
        self.sound: list[Value] = []  # Whether each index that this node read is in range.
        self.muted = False  # Whether the node runs only to say where its result goes.
        self._names = itertools.count()

    def all_of(self, flags: list[Value]) -> Value:
        flags = sorted(dict.fromkeys(flags), key=lambda flag: len(flag.axes))
        return functools.reduce(self.logical_and, flags) if flags else self.constant(True, torch.bool)

    def _in_row(self) -> list[Value]:
        count = self.positions.count
        return [self.value(torch.bool, "is_below({0}, {1})", self.indexer.offset(E), count)] if count else []

    def existing(self) -> list[Value]:
        """The flags of an element that is no copy made by clamping."""
        return self.positions.flags + self._in_row()

    def pointer(self, source: str, dtype: torch.dtype) -> Argument:
        return self.program.argument(pointer_type(dtype), source, dtype)

    def _run(self, pointer: Argument, index: sympy.Expr, flags: list[Value]) -> tuple[str, Value] | None:
        """The axis along which `index` is an aligned run, all under the same flags, and the run's offset."""
        for along, length in self.indexer.runs.items():
            if (
                any(along.name in flag.axes for flag in flags)
                or (start := self.indexer.run_start(index, along)) is None
            ):
                continue
            if along.name not in (offset := self.indexer.offset(start)).axes:
                pointer.alignment = max(pointer.alignment, length * dtype_of(pointer).itemsize)
                return along.name, offset
        return None

    def read(self, pointer: Argument, index: sympy.Expr, version: object = None) -> Value:
        dtype, index = dtype_of(pointer), self.indexer.simplify(index)
        stored = torch.int32 if dtype == torch.bool else dtype
        pointer.read = True
        flags = self.masks + (self._in_row() if self._varies_in_row(index) else [])
        run = self._run(pointer, index, self.masks)
        if run and run[0] == "s":
            run = self._run(pointer, index, flags)
        if run:
            axis, offset = run
            count = self.positions.count if axis == "e" else None
            count = count or self.indexer.make(LENGTH[axis], type="int", inline=True)
            if guards := self.masks if axis == "e" else flags:
                count = self.indexer.make("{0} ? {1} : 0", self.all_of(guards), count, type="int")
            value = Value(self.type_of(stored), "load_run({0}, {1}, {2}, {run})", (pointer, offset, count), run=axis)
        elif flags:
            operands = (pointer, self.all_of(flags), self.indexer.offset(index))
            value = Value(self.type_of(stored), "load_at({0}, {1} ? {2} : 0)", operands)
        else:
            value = Value(self.type_of(stored), "load_at({0}, {1})", (pointer, self.indexer.offset(index)))
        value.dtype, value.coarse = self.computed_as(stored), dtype in HALVES
        return self.to_dtype(self.program.add(value, version), dtype)

    def _varies_in_row(self, index: sympy.Expr) -> bool:
        return any("e" in value.axes for name in index.free_symbols if (value := self.indexer.values.get(name)))

    def write(self, pointer: Argument, index: sympy.Expr, value: Value, flags: list[Value]) -> Value:
        dtype, index = dtype_of(pointer), self.indexer.simplify(index)
        value = self.to_dtype(self.to_dtype(value, dtype), torch.int32 if dtype == torch.bool else dtype)
        flags = self.positions.flags + self.masks + self.sound + flags
        pointer.written = True
        if (run := self._run(pointer, index, flags)) is None:
            operands = (self.all_of(flags + self._in_row()), pointer, self.indexer.offset(index), value)
            return self.program.store("if ({0}) store_at({1}, {2}, {3});", *operands)
        axis, offset = run
        counts = [self.positions.count] if axis == "e" and self.positions.count else []
        gather = f"{value.type} run[{LENGTH[axis]}]; {LOOP[axis]} run[{axis}] = {{3}};"
        call = "store_part({1}, {2}, {4}, run);" if counts else "store_whole({1}, {2}, run);"
        condition = self.all_of(flags if axis == "e" else flags + self._in_row())
        return self.program.store(
            f"if ({{0}}) {{{{ {gather} {call} }}}}", condition, pointer, offset, value, *counts, run=axis
        )

    def read_from_host(self, name: str, index: sympy.Expr) -> Value:
        """A tensor on the CPU that stands for one number."""
        dtype = V.graph.get_dtype(name)
        source = f"reinterpret_tensor({name}, (), (), {python(index)}).item()"
        return self.indexer.from_host(source, dtype, dtype.is_floating_point)

    @contextlib.contextmanager
    def _masking(self, mask: Value) -> Iterator[None]:
        outer, self.masks = self.masks, [*self.masks, self.to_dtype(mask, torch.bool)]
        yield
        self.masks = outer

    def masked(self, mask: Value, body: Callable[[], Value | None], other: float) -> Value | None:
        with self._masking(mask):
            value = body()
        return self.where(mask, value, self.constant(other, dtype_of(value))) if value else None

    def index_expr(self, expr: sympy.Expr, dtype: torch.dtype) -> Value:
        return self.indexer.number(self.indexer.simplify(expr), dtype)

    value_expr = index_expr

    def constant(self, value: float, dtype: torch.dtype) -> Value:
        result = super().constant(value, dtype)
        if dtype in (torch.int32, torch.int64) and abs(value) < 2**62:  # So that a difference cannot overflow.
            result.index = sympy.Integer(int(value))
        return result

    def compare(self, name: str, a: Value, b: Value) -> Value:
        """A boundary between runs, as in most concatenations, gives one answer for a whole run."""
        a, b = self._promoted(a, b)[1]
        if a.index is not None and b.index is not None and name in ("lt", "ge"):
            gap = sympy.expand(a.index - b.index)
            if self.indexer.runs.get(E) and not (gap - E).has(E) and is_multiple(gap - E, self.tiling.width):
                gap -= E
            if gap.is_Integer:
                return self.constant(getattr(operator, name)(int(gap), 0), torch.bool)
            bounds = self.indexer.bounds(gap)
            small = bounds is not None and max(-bounds.lower, bounds.upper) < 2**31
            a, b = self.indexer.number(gap, torch.int32 if small else torch.int64), self.constant(0, torch.int32)
        return super().compare(name, a, b)

    def _check(self, passed: Value, report: str, name: str, *operands: Value) -> Value:
        """Returns whether all is well: a check that is masked off cannot fail."""
        failed = self.all_of([*self.existing(), *self.masks, self.logical_not(passed)])
        if not self.muted:
            self.program.effect(f"if ({{0}}) {report};", failed, self.program.argument("Bounds", name), *operands)
        return self.value(torch.bool, "!{0}", failed)

    def _in_range(self, index: Value, size: Value) -> Value:
        return self.value(torch.bool, "uint64_t(int64_t({0})) < uint64_t({1})", index, size)

    def indirect_indexing(self, x: Value, size: sympy.Expr, check: bool = True, wrap_neg: bool = True) -> sympy.Symbol:
        """An index that is out of range is reported. Loads then take index zero, and stores nothing."""
        limit, index = self.indexer.offset(size), x
        if wrap_neg:
            index = self.value(torch.int64, "is_below({0}, 0) ? int64_t({0}) + {1} : int64_t({0})", x, limit)
        inside = self._in_range(index, limit)
        if check:
            self.sound.append(self._check(inside, "report_index({1}, {2}, {3})", CHECKED_NAME, x, limit))
        if not V.graph.sizevars.statically_known_gt(size, 0):
            self.masks = [*self.masks, inside]
        safe = self.indexer.make("{0} ? Index({1}) : 0", inside, index)
        return self.indexer.bind(symbol(f"indirect_{next(self._names)}"), safe, size)

    def check_bounds(self, expr: sympy.Expr, size: sympy.Expr, lower: bool, upper: bool) -> None:
        if lower or upper:
            index, limit = self.index_expr(expr, torch.int64), self.indexer.offset(size)
            inside = self._in_range(index, limit)
            self.sound.append(self._check(inside, "report_index({1}, {2}, {3})", CHECKED_NAME, index, limit))
            self.masks = [*self.masks, inside]

    def device_assert_async(self, cond: Value, msg: str) -> Value:
        self._check(cond, "report_failure({1})", msg)
        return cond

    def _random(self, dtype: torch.dtype, function: str, *operands: Value) -> Value:
        self.program.preamble['#include "lib/fused_random.glsl"'] = None
        return self.value(dtype, f"{function}({', '.join(f'{{{i}}}' for i in range(len(operands)))})", *operands)

    def _word(self, offset: Value) -> list[Value]:
        """The block of four words that holds an element's bits, and its word. A run shares the work on a block."""
        if offset.index is None:
            return [self.value(torch.int64, text, offset) for text in ("int64_t({0}) >> 2", "int64_t({0}) & 3")]
        start = sympy.expand(offset.index - E)
        if start.has(E) or not is_multiple(start, 4):
            block, word = FloorDiv(offset.index, sympy.Integer(4)), ModularIndexing(offset.index, 1, 4)
        else:
            block, word = sympy.expand(start / 4) + FloorDiv(E, sympy.Integer(4)), ModularIndexing(E, 1, 4)
        return [self.indexer.number(part, torch.int64) for part in (block, word)]

    def rand(self, seed: Value, offset: Value) -> Value:
        return self._random(torch.float32, "random_uniform", seed, *self._word(offset))

    def randn(self, seed: Value, offset: Value) -> Value:
        return self._random(torch.float32, "random_normal", seed, *self._word(offset))

    def randint64(self, seed: Value, offset: Value, low: Value, high: Value) -> Value:
        operands = [self.to_dtype(operand, torch.int64) for operand in (seed, offset, low, high)]
        return self._random(torch.int64, "random_integer", *operands)
