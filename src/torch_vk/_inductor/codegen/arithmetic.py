"""Inductor's scalar operations, in GLSL. The functions are those of kernels/lib/math.glsl."""

import functools
import math
import struct
from collections.abc import Callable
from typing import Any

import sympy
import torch

from torch_vk._inductor.codegen.program import Program, Value
from torch_vk.vk._kernel import float32_bits

Operations = dict[str, Callable[..., Any]]  # By their names in Inductor's `OpsHandler`.

HALVES = (torch.float16, torch.bfloat16)
_TYPES = {
    torch.bool: "bool",
    torch.uint32: "uint",
    torch.int64: "int64_t",
    torch.uint64: "uint64_t",
    torch.float64: "double",
}
# Integers of fewer than 32 bits are computed as `int`, and wrapped after each operation.
_WRAPS = {
    torch.uint8: "({}) & 255",
    torch.uint16: "({}) & 65535",
    torch.int8: "bitfieldExtract({}, 0, 8)",
    torch.int16: "bitfieldExtract({}, 0, 16)",
}
# From a float to its bits, and back.
_BITS = {
    torch.float16: ("float16_bits({0})", "unpackHalf2x16(uint({0})).x"),
    torch.bfloat16: ("bfloat16_bits({0})", "uintBitsToFloat(uint({0}) << 16)"),
    torch.float32: ("floatBitsToUint({0})", "uintBitsToFloat(uint({0}))"),
    torch.float64: ("doubleBitsToUint64({0})", "uint64BitsToDouble(uint64_t({0}))"),
}


def _calls(names: str, arity: int) -> dict[str, str]:
    return {name: f"{name}({', '.join(f'{{{place}}}' for place in range(arity))})" for name in names.split()}


def _infixes(**symbols: str) -> dict[str, str]:
    return {name: f"{{0}} {symbol} {{1}}" for name, symbol in symbols.items()}


_OF_FLOATS = {
    **_calls("sqrt rsqrt reciprocal log log2 log10 log1p sigmoid erf erfc", 1),
    **_calls("sin cos tan asin acos atan sinh cosh tanh asinh acosh atanh", 1),
    **_calls("atan2 hypot copysign", 2),
    "exp": "reduced_exp({0})",
    "exp2": "accurate_exp2({0})",
    "expm1": "accurate_expm1({0})",
    "mul_rn": "unfused_product({0}, {1})",
    **dict.fromkeys(("truediv", "int_truediv", "div_rn"), "div({0}, {1})"),
}
_QUICK = {"exp": "exp({0})", "truediv": "{0} / {1}", "reciprocal": "1 / {0}"}
_OF_NUMBERS = {
    **_calls("abs", 1),
    **_calls("maximum minimum pow", 2),
    **_infixes(add="+", mul="*", bitwise_and="&", bitwise_or="|", bitwise_xor="^", and_="&", or_="|", xor="^"),
    "neg": "-{0}",
    "square": "{0} * {0}",
    "sign": "sgn({0})",
    "fma": "{0} * {1} + {2}",
}
_QUOTIENTS = {
    **_calls("fmod remainder", 2),
    "mod": "fmod({0}, {1})",
    "floordiv": "floor_div({0}, {1})",
    "truncdiv": "trunc_div({0}, {1})",
}
_ROUNDINGS = {**_calls("floor ceil trunc", 1), "round": "roundEven({0})"}
_COMPARISONS = _infixes(eq="==", ne="!=", lt="<", le="<=", gt=">", ge=">=")
_OF_INT64 = _COMPARISONS | {
    "lt": "is_below({0}, {1})",
    "le": "!is_below({1}, {0})",
    "gt": "is_below({1}, {0})",
    "ge": "!is_below({0}, {1})",
}
_PREDICATES = _calls("isnan isinf signbit", 1)
_LOGIC = {**_infixes(logical_and="&&", logical_or="||", logical_xor="^^"), "logical_not": "!{0}"}


def by_name(*methods: Callable[..., Any]) -> Operations:
    return {method.__name__: method for method in methods}


def dtype_of(value: Value) -> torch.dtype:
    return value.dtype or torch.int64


def _literal(number: float, type: str) -> str:
    if type == "bool":
        return "true" if number else "false"
    if type == "float":
        number = struct.unpack("f", struct.pack("i", float32_bits(number)))[0]
    if type in ("float", "double"):
        if not math.isfinite(number):
            return f"{type}({'NAN' if math.isnan(number) else 'INFINITY' if number > 0 else '-INFINITY'})"
        text = f"{float(number)!r}LF" if type == "double" else repr(float(f"{number:.9g}"))
    elif type == "int" and abs(number) < 2**31:
        text = str(int(number))
    else:
        return f"{type}({int(number)})" if abs(number) < 2**31 else f"{type}({int(number) % 2**64:#x}ul)"
    return f"({text})" if text.startswith("-") else text


class Arithmetic:
    """The part of Inductor's `OpsHandler` that touches no memory. Half types are computed in float32, unrounded."""

    def __init__(self, program: Program, has_float64: bool) -> None:
        self.program, self.has_float64 = program, has_float64

    @functools.cached_property
    def operations(self) -> Operations:
        def family(method: Callable[..., Value], texts: dict[str, str]) -> Operations:
            return {name: functools.partial(method, text) for name, text in texts.items()}

        methods = (self.constant, self.to_dtype, self.to_dtype_bitcast, self.identity, self.where, self.sub, self.relu)
        return {
            **{name: functools.partial(self._function, name) for name in _OF_FLOATS},
            **{name: functools.partial(self.compare, name) for name in _COMPARISONS},
            **family(self._arithmetic, _OF_NUMBERS),
            **family(functools.partial(self._arithmetic, sensitive=True), _QUOTIENTS),
            **family(self._rounding, _ROUNDINGS),
            **family(self._rounding_to, {f"{name}_to_int": text for name, text in _ROUNDINGS.items()}),
            **family(self._test, _PREDICATES),
            **family(self._logic, _LOGIC),
            **by_name(*methods, self.bitwise_not, self.bitwise_left_shift, self.bitwise_right_shift),
            "lshift": self.bitwise_left_shift,
            "rshift": self.bitwise_right_shift,
        }

    def computed_as(self, dtype: torch.dtype) -> torch.dtype:
        """Inductor holds Python's numbers in float64 tensors, which must work on a device without float64 too."""
        return torch.float32 if dtype in HALVES or (dtype == torch.float64 and not self.has_float64) else dtype

    def type_of(self, dtype: torch.dtype) -> str:
        return _TYPES.get(self.computed_as(dtype), "float" if dtype.is_floating_point else "int")

    def value(self, dtype: torch.dtype, text: str, *operands: Value, **traits: Any) -> Value:
        return self.program.add(Value(self.type_of(dtype), text, operands, dtype=self.computed_as(dtype), **traits))

    def _wrapped(self, dtype: torch.dtype, text: str, *operands: Value, **traits: Any) -> Value:
        return self.value(dtype, _WRAPS.get(dtype, "{}").format(text), *operands, **traits)

    def promoted(self, *operands: Value | float) -> tuple[torch.dtype, list[Value]]:
        dtypes = {dtype_of(operand) for operand in operands if isinstance(operand, Value)}
        dtypes |= {torch.float32 for operand in operands if isinstance(operand, float)}
        dtype = functools.reduce(torch.promote_types, dtypes)
        return dtype, [self.to_dtype(operand, dtype) for operand in operands]

    def _numbers(self, *operands: Value) -> tuple[torch.dtype, list[Value]]:
        """As `promoted`, with truth values as integers."""
        dtype, values = self.promoted(*operands)
        return dtype, [self.to_dtype(value, torch.int32) for value in values] if dtype == torch.bool else values

    def _arithmetic(self, text: str, *operands: Value, sensitive: bool = False) -> Value:
        dtype, values = self._numbers(*operands)
        return self.to_dtype(self._wrapped(dtype_of(values[0]), text, *values, sensitive=sensitive), dtype)

    def _function(self, name: str, *operands: Value) -> Value:
        dtype = torch.promote_types(self.promoted(*operands)[0], torch.float32)
        values = [self.to_dtype(operand, dtype) for operand in operands]
        return self.value(dtype, _OF_FLOATS[name], *values, quick=_QUICK.get(name) if dtype == torch.float32 else None)

    def _rounding(self, text: str, x: Value) -> Value:
        return self.value(dtype_of(x), text, x, sensitive=True) if dtype_of(x).is_floating_point else x

    def _rounding_to(self, text: str, x: Value, dtype: torch.dtype) -> Value:
        return self.to_dtype(self._rounding(text, x), dtype)

    def _test(self, text: str, *operands: Value) -> Value:
        return self.value(torch.bool, text, *self._numbers(*operands)[1], sensitive=True)

    def _logic(self, text: str, *operands: Value) -> Value:
        return self.value(torch.bool, text, *(self.to_dtype(operand, torch.bool) for operand in operands))

    def all_of(self, flags: list[Value]) -> Value:
        flags = sorted(dict.fromkeys(flags), key=lambda flag: len(flag.axes))
        return functools.reduce(self.operations["logical_and"], flags) if flags else self.constant(True, torch.bool)

    def compare(self, name: str, a: Value, b: Value) -> Value:
        texts = _OF_INT64 if self.promoted(a, b)[0] == torch.int64 else _COMPARISONS
        return self._test(texts[name], a, b)

    def constant(self, value: float, dtype: torch.dtype) -> Value:
        if dtype in _WRAPS:
            limits = torch.iinfo(dtype)
            value = (int(value) - limits.min) % 2**limits.bits + limits.min
        result = self.value(dtype, _literal(value, self.type_of(dtype)), inline=True)
        if dtype in (torch.int32, torch.int64) and abs(value) < 2**62:  # So that a difference cannot overflow.
            result.index = sympy.Integer(int(value))
        return result

    def to_dtype(
        self, x: Value | float, dtype: torch.dtype, src_dtype: torch.dtype | None = None, use_compute_types: bool = True
    ) -> Value:
        if not isinstance(x, Value):
            return self.constant(x, dtype)
        if dtype in HALVES and not use_compute_types:
            to_bits, from_bits = _BITS[dtype]
            return self.value(dtype, from_bits.format(to_bits), self.to_dtype(x, torch.float32))
        if x.dtype == self.computed_as(dtype):
            return x
        if dtype == torch.bool:
            return self.value(dtype, "{0} != 0", x)
        truncates = dtype_of(x).is_floating_point and not dtype.is_floating_point
        if truncates and x.text == f"{x.type}({{0}})" and not dtype_of(x.operands[0]).is_floating_point:
            # A driver may drop an integer's round trip through a float, and with it the rounding. No integer is
            # as large as this bound, which only stands in the way.
            x = self.value(dtype_of(x), f"min({{0}}, {x.type}(2e19))", x)
        text = "uint(int64_t({0}))" if dtype == torch.uint32 else f"{self.type_of(dtype)}({{0}})"
        return self._wrapped(dtype, text, x, sensitive=truncates, index=x.index if dtype == torch.int64 else None)

    def to_dtype_bitcast(self, x: Value, dtype: torch.dtype, src_dtype: torch.dtype) -> Value:
        bits = _BITS[src_dtype][0] if src_dtype in _BITS else "{0}"
        text = _BITS[dtype][1] if dtype in _BITS else f"{self.type_of(dtype)}({{0}})"
        return self._wrapped(dtype, text.format(bits), self.to_dtype(x, src_dtype), sensitive=True)

    def identity(self, x: Value) -> Value:
        return x

    def where(self, condition: Value, a: Value, b: Value) -> Value:
        dtype, values = self.promoted(a, b)
        return self.value(dtype, "{0} ? {1} : {2}", self.to_dtype(condition, torch.bool), *values)

    def sub(self, a: Value, b: Value) -> Value:
        """A driver may fold `x - x` to zero, which is wrong for an infinity or a NaN."""
        if a is b and dtype_of(a).is_floating_point:
            return self._arithmetic("isinf({0}) || isnan({0}) ? NAN : 0.0", a)
        return self._arithmetic("{0} - {1}", a, b)

    def relu(self, x: Value) -> Value:
        return self._arithmetic("maximum({0}, {1})", x, self.constant(0, dtype_of(x)))

    def bitwise_not(self, x: Value) -> Value:
        return self._logic("!{0}", x) if x.dtype == torch.bool else self._arithmetic("~{0}", x)

    # A shift by a negative count, or by all the bits, leaves zero or the sign.
    def bitwise_left_shift(self, x: Value, count: Value) -> Value:
        return self._arithmetic(f"uint64_t({{1}}) < {dtype_of(x).itemsize * 8} ? {{0}} << {{1}} : {{0}} & 0", x, count)

    def bitwise_right_shift(self, x: Value, count: Value) -> Value:
        last = dtype_of(x).itemsize * 8 - 1
        return self._arithmetic(f"uint64_t({{1}}) <= {last} ? {{0}} >> {{1}} : {{0}} >> {last} >> 1", x, count)
