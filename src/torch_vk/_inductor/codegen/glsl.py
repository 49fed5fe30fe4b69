"""Writes a program as GLSL: a whole shader, or a function for another shader to call."""

import itertools
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import torch

from torch_vk._inductor.codegen.program import BOTH, ELEMENT, STEP, UNIFORM, Argument, Axes, Phase, Program, Value
from torch_vk.vk._kernel import pointer_type

LENGTH = {"s": "STEPS", "e": "WIDTH"}
LOOP = {"s": "EACH_STEP", "e": "EACH_ELEMENT"}


@dataclass(frozen=True)
class Code:
    """GLSL, with the pointer types that it names and the arguments that the host must pass, in this order."""

    source: str
    dtypes: tuple[torch.dtype, ...]
    tensors: list[Argument]
    checks: list[Argument]
    numbers: list[Argument]


def write_shader(program: Program, width: int, steps: int) -> Code:
    writer = _Writer(program)
    lines = [f"#define WIDTH {width}", f"#define STEPS {steps}", *program.preamble]
    lines += ["struct Arguments {", *writer.members("args"), "};", "KERNEL_ARGUMENTS(Arguments);"]
    return writer.code([*lines, *_nested("void main()", writer.body())])


def write_function(program: Program, name: str, parameters: Sequence[Value], result: Value) -> Code:
    """The function's first parameter, if it needs anything from the host, is a struct called `{name}_captures`."""
    writer = _Writer(program, [result])
    lines, signature = list(program.preamble), [f"{parameter.type} {parameter.text}" for parameter in parameters]
    if members := writer.members("captures"):
        lines += [f"struct {name}_captures {{", *members, "};"]
        signature.insert(0, f"{name}_captures captures")
    body = [*writer.body(), f"return {writer.reference(result)};"]
    return writer.code([*lines, *_nested(f"{result.type} {name}({', '.join(signature)})", body)])


def _ancestors(roots: Iterable[Value]) -> dict[Value, None]:
    """The roots and all that they need, in a repeatable order."""
    found: dict[Value, None] = {}
    pending = list(roots)[::-1]
    while pending:
        if (value := pending.pop()) not in found:
            found[value] = None
            pending += value.operands[::-1]
    return found


class _Writer:
    """Names and writes the values that an effect needs, so that equal kernels have equal texts."""

    def __init__(self, program: Program, results: Sequence[Value] = ()) -> None:
        self.program = program
        self.live = _ancestors([*program.effects, *results])
        arguments = [value for value in self.live if isinstance(value, Argument)]
        self.tensors = [argument for argument in arguments if argument.dtype is not None]
        self.checks = [argument for argument in arguments if argument.type == "Bounds"]
        self.numbers = [argument for argument in arguments if argument.type == "int64_t"]
        self.exact = _ancestors(value for value in self.live if value.sensitive)
        self.blocks = [self._blocks_of(phase) for phase in program.phases]
        self.names: dict[Value, str] = {}
        self.arrays = {value for value in self.live if value.vector}
        home = {value: id(block) for blocks in self.blocks for block in blocks.values() for value in block}
        for user, block in home.items():
            self.arrays.update(used for used in self._used_by(user) if home.get(used, block) != block and used.loops)

    def _blocks_of(self, phase: Phase) -> dict[tuple[Axes, bool], list[Value]]:
        blocks = defaultdict(list)
        for late, values in enumerate((phase.values, phase.stores)):
            for value in filter(self.live.__contains__, values):
                blocks[value.loops, bool(late)].append(value)
        return blocks

    def _used_by(self, user: Value) -> Iterator[Value]:
        for operand in user.operands:
            yield from self._used_by(operand) if operand.inline else [operand]

    def _subscripts(self, value: Value, vector: bool) -> list[str]:
        return [*sorted(value.loops, reverse=True), *(value.vector if vector else "")] if value in self.arrays else []

    def reference(self, value: Value, vector: bool = True) -> str:
        if value.inline and not isinstance(value, Argument):
            return self._text(value)
        return self.names[value] + "".join(f"[{axis}]" for axis in self._subscripts(value, vector))

    def _text(self, value: Value) -> str:
        text = value.quick if value.quick and value.coarse and value not in self.exact else value.text
        vector = self.reference(value, vector=False) if value.vector else ""
        return text.format(*map(self.reference, value.operands), vector=vector)

    def _block(self, loops: Axes, values: list[Value]) -> list[str]:
        declarations, statements = [], []
        for value in values:
            if value.type is None:
                statements.append(self._text(value))
                continue
            name = self.names[value] = f"v{len(self.names)}"
            if value in self.arrays:
                lengths = "".join(f"[{LENGTH[axis]}]" for axis in self._subscripts(value, vector=True))
                declarations.append(f"{value.type} {name}{lengths};")
            target = self.reference(value) if value in self.arrays else f"const {value.type} {name}"
            statements.append(f"{self._text(value)};" if value.vector else f"{target} = {self._text(value)};")
        header = " ".join(LOOP[axis] for axis in sorted(loops, reverse=True))
        return declarations + _nested(header, statements)

    def _phase(self, phase: Phase, blocks: dict[tuple[Axes, bool], list[Value]]) -> list[str]:
        def write(*keys: tuple[Axes, bool]) -> list[str]:
            return [line for key in keys for line in self._block(key[0], blocks.get(key, []))]

        before = write((UNIFORM, False), (ELEMENT, False))
        inside = write((STEP, False), (BOTH, False), (BOTH, True), (STEP, True))
        after = ["barrier();"] * phase.fenced + write((ELEMENT, True), (UNIFORM, True))
        return [*phase.declarations, *before, *_nested(self._text(phase.loop) if phase.loop else None, inside), *after]

    def members(self, struct: str) -> list[str]:
        """Declares the arguments, and from now on refers to them as members of `struct`."""
        declarations = []
        for kind, arguments in (("tensor", self.tensors), ("check", self.checks), ("number", self.numbers)):
            for place, argument in enumerate(arguments):
                self.names[argument] = f"{struct}.{kind}{place}"
                declarations.append(f"  {argument.type} {kind}{place};")
        return declarations

    def body(self) -> list[str]:
        return list(itertools.chain(*map(self._phase, self.program.phases, self.blocks)))

    def code(self, lines: list[str]) -> Code:
        dtypes = {tensor.dtype for tensor in self.tensors if tensor.dtype is not None}
        dtypes |= {torch.float64 for value in self.live if value.type == "double"}
        source = "\n".join(lines) + "\n"
        return Code(source, tuple(sorted(dtypes, key=pointer_type)), self.tensors, self.checks, self.numbers)


def _nested(header: str | None, lines: list[str]) -> list[str]:
    return [f"{header} {{", *(f"  {line}" for line in lines), "}"] if header and lines else lines
