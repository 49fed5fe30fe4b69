"""The conditions under which a node touches memory: Inductor's masks, and the checks of indices."""

import itertools
from collections.abc import Callable

import sympy
import torch
from torch._inductor.virtualized import V

from torch_vk._inductor.codegen.arithmetic import Operations, by_name, dtype_of
from torch_vk._inductor.codegen.indexing import E, Indexer, symbol
from torch_vk._inductor.codegen.positions import Coverage
from torch_vk._inductor.codegen.program import Value

CHECKED_NAME = "torch.compile"  # The operator that an IndexError names.


class Predicates:
    def __init__(self, indexer: Indexer, coverage: Coverage) -> None:
        self.indexer, self.arithmetic, self.program = indexer, indexer.arithmetic, indexer.program
        self.coverage = coverage
        self.masks: list[Value] = []  # Loads and stores happen only where all are true.
        self.in_bounds: list[Value] = []  # For each index that this node checked. Stores need all to be true.
        self.failure: str | None = None  # A statement that takes the place of every report.
        self._reporting = True
        self._names = itertools.count()

    @property
    def operations(self) -> Operations:
        return by_name(self.masked, self.indirect_indexing, self.check_bounds, self.device_assert_async)

    def reset(self, reporting: bool = True) -> None:
        """Starts a node. Without `reporting`, its checks raise no error."""
        self.masks, self.in_bounds, self._reporting = [], [], reporting

    def in_row(self) -> list[Value]:
        count = self.coverage.count
        return [self.arithmetic.value(torch.bool, "is_below({0}, {1})", self.indexer.offset(E), count)] if count else []

    def existing(self) -> list[Value]:
        """The flags of an element that is no copy made by clamping."""
        return self.coverage.flags + self.in_row()

    def masked(self, mask: Value, body: Callable[[], Value | None], other: float) -> Value | None:
        arithmetic = self.arithmetic
        outer, self.masks = self.masks, [*self.masks, arithmetic.to_dtype(mask, torch.bool)]
        value = body()
        self.masks = outer
        return arithmetic.where(mask, value, arithmetic.constant(other, dtype_of(value))) if value else None

    def indirect_indexing(self, x: Value, size: sympy.Expr, check: bool = True, wrap_neg: bool = True) -> sympy.Symbol:
        """An index that is out of range is reported. Loads then take index zero, and stores nothing."""
        type = self.indexer.type_for(size)  # An expanded or computed tensor may be larger than any memory.
        limit, index = self.indexer.offset(size, type), x
        if wrap_neg:
            wrapped = "is_below({0}, 0) ? int64_t({0}) + {1} : int64_t({0})"
            index = self.arithmetic.value(torch.int64, wrapped, x, limit)
        inside = self._in_range(index, limit)
        if check:
            self._check_index(inside, x, limit)
        if not V.graph.sizevars.statically_known_gt(size, 0):
            self.masks = [*self.masks, inside]
        safe = self.indexer.make(f"{{0}} ? {type}({{1}}) : 0", inside, index, type=type)
        return self.indexer.bind(symbol(f"indirect_{next(self._names)}"), safe, size)

    def check_bounds(self, expr: sympy.Expr, size: sympy.Expr, lower: bool, upper: bool) -> None:
        if lower or upper:
            index = self.indexer.index_expr(expr, torch.int64)
            limit = self.indexer.offset(size, self.indexer.type_for(size))
            inside = self._in_range(index, limit)
            self._check_index(inside, index, limit)
            self.masks = [*self.masks, inside]

    def device_assert_async(self, cond: Value, msg: str) -> Value:
        self._check(cond, "report_failure({1})", msg)
        return cond

    def _in_range(self, index: Value, size: Value) -> Value:
        return self.arithmetic.value(torch.bool, "uint64_t(int64_t({0})) < uint64_t({1})", index, size)

    def _check_index(self, inside: Value, index: Value, limit: Value) -> None:
        self.in_bounds.append(self._check(inside, "report_index({1}, {2}, {3})", CHECKED_NAME, index, limit))

    def _check(self, passed: Value, report: str, name: str, *operands: Value) -> Value:
        """Returns whether all is well: a check that is masked off cannot fail."""
        arithmetic = self.arithmetic
        failed = arithmetic.all_of([*self.existing(), *self.masks, arithmetic.operations["logical_not"](passed)])
        if self.failure:
            self.program.effect(f"if ({{0}}) {self.failure};", failed)
        elif self._reporting:
            self.program.effect(f"if ({{0}}) {report};", failed, self.program.argument("Bounds", name), *operands)
        return arithmetic.value(torch.bool, "!{0}", failed)
