"""`compile_shader`: a user's GLSL functions, called with tensors and numbers. docs/compile.md is the reference."""

import numbers
import operator
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch

from torch_vk.vk._device import current_device
from torch_vk.vk._kernel import Definition, Kernel, define, float32_bits, float64_bits, pointer_type
from torch_vk.vk.properties import get_device_properties

_FLOATING = (torch.float32, torch.float16, torch.bfloat16)
_INTEGRAL = (torch.uint8, torch.uint16, torch.uint32, torch.uint64, torch.int8, torch.int16, torch.int32, torch.int64)
_DTYPES = {pointer_type(dtype): dtype for dtype in (*_FLOATING, torch.float64, *_INTEGRAL, torch.bool)}
_TENSOR_TYPE = re.compile(rf"\b(const\b\s*)?(Floating|{'|'.join(_DTYPES)})\b")
_INTEGERS = {
    "int": range(-(2**31), 2**31),
    "uint": range(2**32),
    "int64_t": range(-(2**63), 2**63),
    "uint64_t": range(2**64),
}
# How the shader reads each kind of number from its 64 bits.
_NUMBERS = {
    **{name: f"{name}({{}})" for name in (*_INTEGERS, "bool")},
    "float": "intBitsToFloat(int({}))",
    "double": "int64BitsToDouble({})",
}
_USUAL_GROUP = 128  # Every device allows it.
_MOST_THREADS = 2**31


class _Parameter(NamedTuple):
    name: str
    type: str
    const: bool

    @property
    def is_tensor(self) -> bool:
        return self.type not in _NUMBERS


def _syntax_error(message: str, source: str, line: int) -> SyntaxError:
    return SyntaxError(message, ("<shader>", line, None, source.split("\n")[line - 1]))


def _tensor_type(name: str, const: bool) -> str:
    return f"{'Const' * const}{name}Tensor"


class ShaderKernel:
    """One `kernel void` function. Calling it launches it on the current stream, without waiting."""

    def __init__(self, name: str, parameters: list[_Parameter], source: str, code: str) -> None:
        self.name, self._parameters, self._source, self._code = name, parameters, source, code
        self._variants: dict[tuple[int, torch.dtype, int], Kernel] = {}
        self._variant(current_device(), torch.float32, _USUAL_GROUP)

    def __repr__(self) -> str:
        parameters = (f"{'const ' * const}{type} {name}" for name, type, const in self._parameters)
        return f"<kernel {self.name}({', '.join(parameters)})>"

    def _definition(self, floating: torch.dtype, group_size: int) -> Definition:
        dtypes = _DTYPES | {"Floating": floating}
        used = sorted({match[2] for match in _TENSOR_TYPE.finditer(self._code)})
        lines = ['#include "lib/user_tensor.glsl"']
        for name in used:
            pointer = pointer_type(dtypes[name])
            for macro, const in (("READABLE_TENSOR", True), ("WRITABLE_TENSOR", False)):
                lines.append(f"{macro}({_tensor_type(name, const)}, {pointer}, {pointer}Value, {pointer}Size)")

        members, types, values = [], [], []
        for place, (_, type, const) in enumerate(self._parameters):
            number = f"args.number{place}"
            if type in _NUMBERS:
                types.append(type)
                values.append(_NUMBERS[type].format(number))
            else:
                members.append(f"{pointer_type(dtypes[type])} tensor{place};")
                types.append(_tensor_type(type, const))
                values.append(f"{types[-1]}(args.tensor{place}, {number}, args.bounds)")
        members += ["Bounds bounds;", *(f"int64_t number{place};" for place in range(len(values))), "int64_t threads;"]
        lines += [
            f"struct Arguments {{ {' '.join(members)} }};",
            "KERNEL_ARGUMENTS(Arguments);",
            "uvec3 global_id() { return uvec3(group_id().x * THREADS + thread_id(), group_id().yz); }",
            f"void {self.name}({', '.join(types)});",
            f"void main() {{ if (global_id().x < args.threads) {self.name}({', '.join(values)}); }}",
            "#undef args",
            "#define kernel",
            "#line 1",
            _TENSOR_TYPE.sub(lambda m: _tensor_type(m[2], bool(m[1])) + "\n" * m[0].count("\n"), self._code),
        ]
        needed = {dtypes[name] for name in used} | ({torch.float64} if re.search(r"\bdouble\b", self._code) else set())
        tensors = tuple((not parameter.const, 1) for parameter in self._parameters if parameter.is_tensor)
        dtype_list = tuple(sorted(needed, key=pointer_type))
        return Definition(self.name, "\n".join(lines), group_size, dtype_list, tensors, (self.name,), len(values) + 1)

    def _variant(self, device: int, floating: torch.dtype, group_size: int) -> Kernel:
        if (kernel := self._variants.get((device, floating, group_size))) is not None:
            return kernel
        if not 1 <= group_size <= (most := get_device_properties(device).max_threads_per_group):
            raise ValueError(f"{self.name}: group_size must be from 1 to {most} on this device, but got {group_size}")
        kernel = define(self._definition(floating, group_size))
        try:
            kernel.compile(device)
        except RuntimeError as error:
            found = re.search(rf"ERROR: {self.name}:(\d+): (.*)", str(error))
            if found is None or int(found[1]) > self._source.count("\n") + 1:
                raise
            raise _syntax_error(found[2].removeprefix("'' : ").strip(), self._source, int(found[1])) from None
        return self._variants.setdefault((device, floating, group_size), kernel)

    def _number(self, parameter: _Parameter, value: Any) -> int:
        name, type, _ = parameter
        kind: Any = bool if type == "bool" else numbers.Integral if type in _INTEGERS else numbers.Real
        if not isinstance(value, kind):
            raise TypeError(f"{self.name}: {name} must be a number of type {type}, but got {value.__class__.__name__}")
        if type in ("float", "double"):
            return (float32_bits if type == "float" else float64_bits)(float(value))
        if int(value) not in _INTEGERS.get(type, (0, 1)):
            raise OverflowError(f"{self.name}: {name} is of type {type}, which cannot hold {value}")
        return (int(value) + 2**63) % 2**64 - 2**63

    def _check(self, parameter: _Parameter, tensor: Any, floating: torch.dtype | None) -> None:
        name, type, const = parameter
        if not isinstance(tensor, torch.Tensor):
            raise TypeError(f"{self.name}: {name} must be a tensor, but got {tensor.__class__.__name__}")
        allowed = (_DTYPES[type],) if type != "Floating" else (floating,) if floating else _FLOATING
        if tensor.dtype not in allowed:
            raise TypeError(f"{self.name}: {name} must be {' or '.join(map(str, allowed))}, but got {tensor.dtype}")
        if tensor.device.type != "vk":
            raise ValueError(f'{self.name}: {name} must be on "vk", but is on {tensor.device}')
        if not tensor.is_contiguous() or tensor.is_neg():
            raise ValueError(f"{self.name}: {name} must be contiguous, and not a lazy negation. Pass a copy.")
        if not const and tensor.requires_grad and torch.is_grad_enabled():
            raise RuntimeError(
                f"{self.name}: autograd cannot follow a write to {name}, which requires a gradient. "
                "Declare it const, or wrap the kernel in a custom operator."
            )

    def __call__(
        self, *arguments: Any, threads: int | Sequence[int] | None = None, group_size: int | None = None
    ) -> None:
        """Runs `threads` threads along up to three axes: by default, one for each element of the first tensor.

        With `group_size`, that many neighbours along the first axis form a group, and can share memory and barriers.
        """
        if len(arguments) != len(self._parameters):
            raise TypeError(f"{self!r} takes {len(self._parameters)} arguments, but got {len(arguments)}")
        tensors, written, values, floating = [], [], [], None
        for parameter, argument in zip(self._parameters, arguments, strict=True):
            if not parameter.is_tensor:
                values.append(self._number(parameter, argument))
                continue
            self._check(parameter, argument, floating)
            floating = argument.dtype if parameter.type == "Floating" else floating
            tensors.append(argument)
            written += [] if parameter.const else [argument]
            values.append(argument.numel())

        threads = tensors[0].numel() if threads is None else threads
        grid = [operator.index(count) for count in (threads if isinstance(threads, Sequence) else [threads])]
        if not 1 <= len(grid) <= 3 or not all(0 <= count < _MOST_THREADS for count in grid):
            raise ValueError(f"{self.name}: threads must be one to three counts below 2**31, but got {threads}")
        x, y, z = [*grid, 1, 1][:3]
        device, size = tensors[0].device.index, _USUAL_GROUP if group_size is None else operator.index(group_size)
        kernel = self._variant(device, floating or torch.float32, size)
        if group_size is not None and x % size != 0:
            raise ValueError(f"{self.name}: group_size {size} must divide the {x} threads, for all to reach a barrier")
        kernel.launch(tensors, [device, -(-x // size), y, z, 0, 1, *values, x])
        torch.autograd.graph.increment_version(written)


class ShaderLibrary:
    """Has each kernel of one source as an attribute."""

    def __init__(self, kernels: list[ShaderKernel]) -> None:
        vars(self).update({kernel.name: kernel for kernel in kernels})

    def __getattr__(self, name: str) -> ShaderKernel:
        raise AttributeError(f"The shader has no kernel {name!r}. It has: {', '.join(vars(self))}")


def _parameters(text: str, source: str, line: int) -> list[_Parameter]:
    parameters = []
    for declaration in filter(str.strip, text.split(",")):
        found = re.fullmatch(r"\s*(const\s+)?(\w+)\s+(\w+)\s*", declaration)
        if found is None or found[2] not in (*_DTYPES, "Floating", *_NUMBERS):
            kinds = f"a tensor (Floating, {', '.join(_DTYPES)}) or a number ({', '.join(_NUMBERS)})"
            raise _syntax_error(f"the parameter {declaration.strip()!r} must be {kinds}", source, line)
        parameters.append(_Parameter(found[3], found[2], bool(found[1])))
    if not any(parameter.is_tensor for parameter in parameters):
        raise _syntax_error("a kernel needs at least one tensor", source, line)
    return parameters


def compile_shader(source: str) -> ShaderLibrary:
    """Compiles GLSL in which each `kernel void name(...)` becomes `library.name(...)`. Raises `SyntaxError`.

    >>> library = torch.vk.compile_shader('''
    ...     kernel void scale(Float32 y, const Float32 x, float factor) {
    ...       const uint i = global_id().x;
    ...       store(y, i, factor * load(x, i));
    ...     }''')
    >>> library.scale(y, x, 2.0)
    """
    if not isinstance(source, str):
        raise TypeError(f"compile_shader takes the source as a str, but got {type(source).__name__}")
    code = re.sub(r"//[^\n]*|/\*.*?\*/", lambda comment: " " + "\n" * comment[0].count("\n"), source, flags=re.DOTALL)
    code = re.sub(r"(?m)^[ \t]+(?=#include)", "", code)
    kernels = []
    for found in re.finditer(r"\bkernel\s+void\s+(\w+)\s*\(([^)]*)\)\s*\{", code):
        line = code.count("\n", 0, found.start()) + 1
        if found[1] == "main":
            raise _syntax_error("a kernel cannot be named main", source, line)
        kernels.append(ShaderKernel(found[1], _parameters(found[2], source, line), source, code))
    if not kernels:
        raise SyntaxError("The shader has no kernel. Declare one as `kernel void name(Float32 x, ...) { ... }`.")
    return ShaderLibrary(kernels)
