"""Index expressions: what they are along a vector, and their values in a kernel."""

import functools
import operator
from collections.abc import Sequence

import sympy
import torch
from torch._inductor.virtualized import V
from torch.utils._sympy.functions import FloorDiv, Identity, ModularIndexing
from torch.utils._sympy.value_ranges import ValueRanges, bound_sympy

from torch_vk._inductor.codegen.arithmetic import Arithmetic, Operations
from torch_vk._inductor.codegen.program import Value

_INT32 = ValueRanges(-(2**31), 2**31 - 1)
_MOST_SMALL = 2**30  # As kernels/launch/custom.cpp has it. A launch that counts further gets a 64-bit `Index`.
# Sympy's functions, by name, as Inductor's operations.
_OPERATIONS = {
    **{"Add": "add", "Mul": "mul", "Min": "minimum", "Max": "maximum", "Abs": "abs", "ToFloat": "identity"},
    **{"Pow": "pow", "PowByNatural": "pow", "FloatPow": "pow", "IntTrueDiv": "truediv", "FloatTrueDiv": "truediv"},
    **{"floor": "floor", "FloorToInt": "floor", "ceiling": "ceil", "CeilToInt": "ceil", "RoundToInt": "round"},
    **{"TruncToInt": "trunc", "TruncToFloat": "trunc", "Mod": "remainder", "PythonMod": "remainder"},
    **{"Equality": "eq", "Unequality": "ne", "StrictLessThan": "lt", "LessThan": "le"},
    **{"StrictGreaterThan": "gt", "GreaterThan": "ge", "And": "logical_and", "Or": "logical_or"},
}


def hint(size: sympy.Expr | int) -> int:
    """A likely value, which may guide a choice but not decide a result."""
    return int(V.graph.sizevars.optimization_hint(size, fallback=8192))


def ceil_div(a: sympy.Expr | int, b: sympy.Expr | int) -> sympy.Expr:
    return FloorDiv(sympy.sympify(a + b - 1), sympy.sympify(b))


def symbol(name: str) -> sympy.Symbol:
    return sympy.Symbol(name, integer=True, nonnegative=True)


E, S = symbol("e"), symbol("s")  # An element of a vector, and a step of a thread.


def unravel(position: sympy.Expr, sizes: Sequence[sympy.Expr]) -> list[sympy.Expr]:
    """The coordinates of a position that is less than the product of the sizes."""
    coordinates = []
    for dim, size in enumerate(sizes):
        stride = sympy.Mul(*sizes[dim + 1 :])
        outermost = sympy.Mul(*sizes[:dim]) == 1
        coordinates.append(
            sympy.S.Zero
            if size == 1
            else FloorDiv(position, stride)
            if outermost
            else ModularIndexing(position, stride, size)
        )
    return coordinates


def is_multiple(expr: sympy.Expr, length: int) -> bool:
    return all(term.as_coeff_Mul()[0] % length == 0 for term in sympy.Add.make_args(expr))


def separate(expr: sympy.Expr, along: sympy.Symbol, length: int) -> sympy.Expr:
    """Takes `along`, which is less than `length`, out of the divisions whose boundaries fall between vectors."""
    if expr.is_Atom or not expr.has(along):
        return expr
    arguments = [separate(argument, along, length) for argument in expr.args]
    if isinstance(expr, FloorDiv | ModularIndexing):
        dividend, divisor, *modulus = arguments
        start = sympy.expand(dividend - along)
        if not start.has(along) and is_multiple(start, length):
            if is_multiple(divisor, length):
                return expr.func(sympy.expand(start / length), sympy.expand(divisor / length), *modulus)
            if modulus and divisor == 1 and is_multiple(modulus[0], length):
                vectors = sympy.expand(modulus[0] / length)
                return along + length * ModularIndexing(sympy.expand(start / length), divisor, vectors)
    return expr.func(*arguments)


class Indexer:
    """Computes expressions of the kernel's own symbols in the kernel, and leaves those of sizes alone to the host."""

    def __init__(self, arithmetic: Arithmetic) -> None:
        self.arithmetic, self.program = arithmetic, arithmetic.program
        self.values: dict[sympy.Symbol, Value] = {}
        self.ranges: dict[sympy.Symbol, ValueRanges[sympy.Expr]] = {}
        self.limits: dict[sympy.Symbol, sympy.Expr] = {}
        self.magnitudes: dict[sympy.Expr, None] = {}  # What the host must find small before `Index` has 32 bits.
        self.vectors: dict[sympy.Symbol, int] = {}  # The symbols that count through a vector, with its length.
        self.multiples: dict[str, None] = {}  # What the host must find true before vectors count as aligned.

    @property
    def operations(self) -> Operations:
        comparisons = {name: functools.partial(self.compare, name) for name in ("lt", "ge")}
        return {"index_expr": self.index_expr, "value_expr": self.index_expr, **comparisons}

    def bind(self, name: sympy.Symbol, value: Value, limit: sympy.Expr | int) -> sympy.Symbol:
        self.values[name], self.limits[name] = value, sympy.sympify(limit)
        if sympy.sympify(limit).is_Integer and limit > 0:
            self.ranges[name] = ValueRanges(0, limit - 1)
        return name

    def on_host(self, expr: sympy.Expr) -> bool:
        return self.values.keys().isdisjoint(expr.free_symbols)

    def bounds(self, expr: sympy.Expr) -> ValueRanges[sympy.Expr] | None:
        return bound_sympy(expr, self.ranges) if expr.free_symbols <= self.ranges.keys() else None

    def _magnitude(self, expr: sympy.Expr) -> sympy.Expr | None:
        """An expression of sizes that the absolute value of `expr` never exceeds, if there is a plain one."""
        if self.on_host(expr):
            return abs(expr)
        if expr.is_Symbol:
            return self.limits[expr]
        if isinstance(expr, ModularIndexing):
            return self._magnitude(expr.args[2])
        parts = [self._magnitude(part) for part in expr.args if isinstance(part, sympy.Expr)]
        if None in parts or not expr.is_integer:
            return None
        if isinstance(expr, FloorDiv):
            divisor = expr.args[1]
            return FloorDiv(parts[0], divisor) + 1 if self.on_host(divisor) and divisor.is_positive else parts[0]
        if expr.is_Mul:
            return sympy.Mul(*parts)
        return sympy.Add(*parts) if type(expr).__name__ in ("Add", "Min", "Max", "Abs", "Where") else None

    def type_for(self, *exprs: sympy.Expr | int) -> str:
        """`Index` if that is proved to hold all these values, now or by the host at each launch, and else 64 bits.

        Sums and products need no proof on their way to an offset, as their low 32 bits are right even if they wrap.
        """
        magnitudes = []
        for expr in map(sympy.sympify, exprs):
            if (bounds := self.bounds(expr)) is not None:
                if not bounds.issubset(_INT32):
                    return "int64_t"
            elif expr not in self.values or self.values[expr].type != "Index":
                magnitude = self._magnitude(expr)
                if magnitude is None or hint(magnitude) > _MOST_SMALL:
                    return "int64_t"
                magnitudes.append(magnitude)
        self.magnitudes |= dict.fromkeys(magnitudes)
        return "Index"

    def simplify(self, expr: sympy.Expr) -> sympy.Expr:
        expr = V.graph.sizevars.simplify(sympy.sympify(expr).replace(Identity, lambda inner: inner))
        if not expr.has(FloorDiv, ModularIndexing):
            return expr
        for along, length in self.vectors.items():
            expr = separate(expr, along, length)
        return sympy.expand(expr)

    def vector_start(self, index: sympy.Expr, along: sympy.Symbol) -> sympy.Expr | None:
        """Where the vector starts, if `index` counts through an aligned one."""
        start, length = index - along, self.vectors[along]
        if start.has(along):
            return None
        factors = []
        for term in sympy.Add.make_args(start):
            factor = sympy.Mul(*filter(self.on_host, sympy.Mul.make_args(term)))
            if not is_multiple(factor, length):
                if factor.is_Number or hint(factor) % length:
                    return None
                factors.append(factor)
        self.multiples |= {f"({python(factor)}) % {length} == 0": None for factor in factors}
        return start

    def make(self, text: str, *operands: Value, type: str = "Index", inline: bool = False) -> Value:
        return self.program.add(Value(type, text, operands, inline=inline))

    def offset(self, expr: sympy.Expr | int, type: str = "Index") -> Value:
        """An integer expression, whose value must fit `type`. An offset into a tensor always fits `Index`."""
        expr = sympy.sympify(expr)
        if expr.is_Integer:
            small = type == "Index" and 0 <= expr < 2**31
            return self.make(str(expr) if small else f"{type}({expr}l)", type=type, inline=True)
        if self.on_host(expr):
            return self.make(f"{type}({{0}})", self.program.argument("int64_t", python(expr)), type=type, inline=True)
        if expr.is_Symbol:
            return self._as(type, self.values[expr])
        if expr.is_Add or expr.is_Mul:
            if all(argument.is_integer for argument in expr.args):
                return self._chain(expr, type)
        elif isinstance(expr, FloorDiv | ModularIndexing):
            return self._as(type, self._division(*expr.args))
        return self._as(type, self.number(expr, torch.int64, general=True))

    def _as(self, type: str, value: Value) -> Value:
        return value if value.type == type else self.make(f"{type}({{0}})", value, type=type, inline=True)

    def _chain(self, expr: sympy.Expr, type: str) -> Value:
        sizes = expr.func(*filter(self.on_host, expr.args))
        parts = [argument for argument in expr.args if not self.on_host(argument)]
        operands = [self.offset(part, type) for part in parts + [sizes] * (sizes != expr.identity)]
        operands.sort(key=lambda operand: len(operand.axes))
        text = (" + " if expr.is_Add else " * ").join(f"{{{place}}}" for place in range(len(operands)))
        return self.make(text, *operands, type=type, inline=expr.is_Mul)

    def _division(self, dividend: sympy.Expr, divisor: sympy.Expr, modulus: sympy.Expr | None = None) -> Value:
        bounds = self.bounds(dividend)
        type = self.type_for(dividend, divisor, 1 if modulus is None else modulus)
        natural = (bounds.lower >= 0 if bounds is not None else dividend.is_nonnegative) and divisor.is_nonnegative
        natural = natural and (modulus is None or modulus.is_nonnegative)
        quotient, remainder = ("quotient", "modulo") if natural else ("floor_div", "remainder")
        value = self.offset(dividend, type)
        if divisor != 1:
            value = self.make(f"{quotient}({{0}}, {{1}})", value, self.offset(divisor, type), type=type)
        if modulus is not None:
            value = self.make(f"{remainder}({{0}}, {{1}})", value, self.offset(modulus, type), type=type)
        return value

    def number(self, expr: sympy.Expr, dtype: torch.dtype, general: bool = False) -> Value:
        """Any expression, as a tensor's element."""
        arithmetic = self.arithmetic
        real = isinstance(expr, sympy.Expr) and not expr.is_integer
        if expr.is_number:
            return arithmetic.to_dtype(float(expr) if real else int(expr), dtype)
        if self.on_host(expr):
            return self.from_host(python(expr), dtype, real)
        if isinstance(expr, sympy.Expr) and not real and not general:
            bounds = self.bounds(expr)
            value = self.offset(expr, "Index" if bounds is not None and bounds.issubset(_INT32) else "int64_t")
            text = f"{arithmetic.type_of(dtype)}({{0}})"
            if dtype.is_floating_point or dtype in (torch.int32, torch.int64):
                return arithmetic.value(dtype, text, value, index=None if dtype.is_floating_point else expr)
            return arithmetic.to_dtype(value, dtype)
        operands = [self.number(part, _natural_dtype(part)) for part in expr.args]
        if (name := type(expr).__name__) == "Where":
            return arithmetic.to_dtype(arithmetic.where(*operands), dtype)
        operation = (arithmetic.operations | self.operations)[
            _OPERATIONS.get(name, name.removeprefix("OpaqueUnaryFn_"))
        ]
        if real:
            operands = [arithmetic.to_dtype(operand, torch.float64) for operand in operands]
        value = operation(*operands) if len(operands) == 1 else functools.reduce(operation, operands)
        return arithmetic.to_dtype(value, dtype)

    def index_expr(self, expr: sympy.Expr, dtype: torch.dtype) -> Value:
        return self.number(self.simplify(expr), dtype)

    def compare(self, name: str, a: Value, b: Value) -> Value:
        """A boundary between vectors, as in most concatenations, gives one answer for a whole vector."""
        arithmetic = self.arithmetic
        a, b = arithmetic.promoted(a, b)[1]
        if a.index is not None and b.index is not None:
            gap = sympy.expand(a.index - b.index)
            if (width := self.vectors.get(E)) and not (gap - E).has(E) and is_multiple(gap - E, width):
                gap -= E
            if gap.is_Integer:
                return arithmetic.constant(getattr(operator, name)(int(gap), 0), torch.bool)
            bounds = self.bounds(gap)
            small = bounds is not None and max(-bounds.lower, bounds.upper) < 2**31
            a, b = self.number(gap, torch.int32 if small else torch.int64), arithmetic.constant(0, torch.int32)
        return arithmetic.compare(name, a, b)

    def from_host(self, source: str, dtype: torch.dtype, real: bool) -> Value:
        """The number that the Python `source` gives at each launch."""
        arithmetic = self.arithmetic
        if not real:
            return arithmetic.to_dtype(self.program.argument("int64_t", f"int({source})"), dtype)
        if arithmetic.type_of(dtype) == "float" or not arithmetic.has_float64:
            bits = self.program.argument("int64_t", f"vk.float32_bits({source})")
            return arithmetic.to_dtype(arithmetic.value(torch.float32, "intBitsToFloat(int({0}))", bits), dtype)
        bits = self.program.argument("int64_t", f"vk.float64_bits({source})")
        return arithmetic.to_dtype(arithmetic.value(torch.float64, "int64BitsToDouble({0})", bits), dtype)


def _natural_dtype(expr: sympy.Basic) -> torch.dtype:
    return torch.bool if not isinstance(expr, sympy.Expr) else torch.int64 if expr.is_integer else torch.float64


def python(expr: sympy.Expr) -> str:
    """An expression of sizes, as the compiled graph's Python would write it."""
    expr = V.graph.sizevars.remove_precomputed_replacements(sympy.sympify(expr))
    return str(V.graph.wrapper_code.codegen_python_sizevar(expr))
