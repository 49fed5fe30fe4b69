"""A kernel as a graph of values, and its text in GLSL.

A thread works on STEPS runs of WIDTH elements, counted by `s` and `e`. Each value knows along which of the two it
varies, and is computed in the loops of those alone: an offset once for each run, a channel's scale once for all runs.
"""

import itertools
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

import sympy
import torch

from torch_vk.vk._kernel import pointer_type

Axes = frozenset[str]
UNIFORM: Axes = frozenset()
STEP: Axes = frozenset("s")
ELEMENT: Axes = frozenset("e")
BOTH = STEP | ELEMENT
LENGTH = {"s": "STEPS", "e": "WIDTH"}
LOOP = {"s": "EACH_STEP", "e": "EACH_ELEMENT"}


@dataclass(eq=False)
class Value:
    """`text` is an expression, or a statement if there is no type. `{0}`, `{1}`... stand for the operands."""

    type: str | None
    text: str
    operands: tuple["Value", ...] = ()
    loops: Axes = UNIFORM  # Those in which it is computed.
    run: str = ""  # The axis along which one statement fills it, as the array `{run}`.
    inline: bool = False  # Its text is written at each use.
    dtype: torch.dtype | None = None  # Of a tensor's element. Offsets have none.
    index: sympy.Expr | None = None  # What it equals, if positions and sizes alone say so.
    coarse: bool = False  # It stems from a 16-bit float.
    quick: str | None = None  # A text that is a few ULP worse, which does for coarse values.
    sensitive: bool = False  # One ULP in an operand can change it altogether.

    @property
    def axes(self) -> Axes:
        return self.loops | frozenset(self.run)


@dataclass(eq=False)
class Argument(Value):
    """A member of the shader's arguments. `text` is the Python that gives it, or what a check reports."""

    alignment: int = 1
    read: bool = False
    written: bool = False


@dataclass
class Phase:
    """One pass over the reduced elements, with what is computed before it. A pointwise kernel has one phase."""

    loop: Value | None = None  # Its header, unless a thread's steps cover everything.
    declarations: list[str] = field(default_factory=list)
    values: list[Value] = field(default_factory=list)
    stores: list[Value] = field(default_factory=list)  # These follow all loads, which can then be in flight together.
    fenced: bool = False  # Whether the group meets before it stores what is outside the loop.


@dataclass(frozen=True)
class Shader:
    source: str
    dtypes: tuple[torch.dtype, ...]
    tensors: list[Argument]
    checks: list[Argument]
    numbers: list[Argument]


def ancestors(roots: Iterable[Value]) -> dict[Value, None]:
    """The roots and all that they need, in a repeatable order."""
    found: dict[Value, None] = {}
    pending = list(roots)[::-1]
    while pending:
        if (value := pending.pop()) not in found:
            found[value] = None
            pending += value.operands[::-1]
    return found


class Program:
    def __init__(self, width: int, steps: int) -> None:
        self.preamble = {'#include "lib/fused.glsl"': None}
        self.constants = f"#define WIDTH {width}\n#define STEPS {steps}"
        self.phases = [Phase()]
        self.effects: list[Value] = []
        self._known: dict[object, Value] = {}
        self._arguments: dict[tuple[str, str], Argument] = {}

    def argument(self, type: str, text: str, dtype: torch.dtype | None = None) -> Argument:
        return self._arguments.setdefault((type, text), Argument(type, text, inline=True, dtype=dtype))

    def add(self, value: Value, version: object = None) -> Value:
        """`value` in the loops that its operands need, or an equal one from before."""
        key = (value.type, value.dtype, value.text, value.operands, value.loops, value.run, version)
        if key not in self._known:
            value.loops = value.loops.union(*(operand.axes for operand in value.operands)) - frozenset(value.run)
            value.coarse = value.coarse or any(operand.coarse for operand in value.operands)
            self._known[key] = value
            if not value.inline:
                self.phases[-1].values.append(value)
        return self._known[key]

    def effect(self, text: str, *operands: Value, loops: Axes = UNIFORM) -> Value:
        statement = self.add(Value(None, text, operands, loops))
        self.effects.append(statement)
        return statement

    def store(self, text: str, *operands: Value, run: str = "") -> Value:
        loops = UNIFORM.union(*(operand.axes for operand in operands)) - frozenset(run)
        statement = Value(None, text, operands, loops)
        self.phases[-1].stores.append(statement)
        self.effects.append(statement)
        return statement

    def loop(self, header: str, *operands: Value) -> None:
        """Repeats whatever this phase computes for each step."""
        self.phases[-1].loop = Value(None, header, operands)
        self.effects.append(self.phases[-1].loop)

    def next_phase(self) -> None:
        if self.phases[-1].loop:
            self._known = {key: value for key, value in self._known.items() if "s" not in value.axes}
        self.phases.append(Phase())

    def shader(self) -> Shader:
        return _Writer(self).shader()


class _Writer:
    """Names and writes the values that an effect needs, so that equal kernels have equal texts."""

    def __init__(self, program: Program) -> None:
        self.program = program
        self.live = ancestors(program.effects)
        self.exact = ancestors(value for value in self.live if value.sensitive)
        self.blocks = [self._blocks_of(phase) for phase in program.phases]
        self.names: dict[Value, str] = {}
        self.arrays = {value for value in self.live if value.run}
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

    def _subscripts(self, value: Value, run: bool) -> list[str]:
        return [*sorted(value.loops, reverse=True), *(value.run if run else "")] if value in self.arrays else []

    def _reference(self, value: Value, run: bool = True) -> str:
        if value.inline and not isinstance(value, Argument):
            return self._text(value)
        return self.names[value] + "".join(f"[{axis}]" for axis in self._subscripts(value, run))

    def _text(self, value: Value) -> str:
        text = value.quick if value.quick and value.coarse and value not in self.exact else value.text
        run = self._reference(value, run=False) if value.run else ""
        return text.format(*map(self._reference, value.operands), run=run)

    def _block(self, loops: Axes, values: list[Value]) -> list[str]:
        declarations, statements = [], []
        for value in values:
            if value.type is None:
                statements.append(self._text(value))
                continue
            name = self.names[value] = f"v{len(self.names)}"
            if value in self.arrays:
                lengths = "".join(f"[{LENGTH[axis]}]" for axis in self._subscripts(value, run=True))
                declarations.append(f"{value.type} {name}{lengths};")
            target = self._reference(value) if value in self.arrays else f"const {value.type} {name}"
            statements.append(f"{self._text(value)};" if value.run else f"{target} = {self._text(value)};")
        header = " ".join(LOOP[axis] for axis in sorted(loops, reverse=True))
        return declarations + _nested(header, statements)

    def _phase(self, phase: Phase, blocks: dict[tuple[Axes, bool], list[Value]]) -> list[str]:
        def write(*keys: tuple[Axes, bool]) -> list[str]:
            return [line for key in keys for line in self._block(key[0], blocks.get(key, []))]

        before = write((UNIFORM, False), (ELEMENT, False))
        inside = write((STEP, False), (BOTH, False), (BOTH, True), (STEP, True))
        after = ["barrier();"] * phase.fenced + write((ELEMENT, True), (UNIFORM, True))
        return [*phase.declarations, *before, *_nested(self._text(phase.loop) if phase.loop else None, inside), *after]

    def shader(self) -> Shader:
        arguments = [value for value in self.live if isinstance(value, Argument)]
        tensors = [argument for argument in arguments if argument.dtype is not None]
        checks = [argument for argument in arguments if argument.type == "Bounds"]
        numbers = [argument for argument in arguments if argument.type == "int64_t"]
        members = []
        for kind, group in (("tensor", tensors), ("check", checks), ("number", numbers)):
            for place, argument in enumerate(group):
                self.names[argument] = f"args.{kind}{place}"
                members.append(f"  {argument.type} {kind}{place};")
        body = itertools.chain(*map(self._phase, self.program.phases, self.blocks))
        lines = [self.program.constants, *self.program.preamble, "struct Arguments {", *members, "};"]
        lines += ["KERNEL_ARGUMENTS(Arguments);", *_nested("void main()", list(body))]
        dtypes = {tensor.dtype for tensor in tensors if tensor.dtype is not None}
        dtypes |= {torch.float64 for value in self.live if value.type == "double"}
        return Shader("\n".join(lines) + "\n", tuple(sorted(dtypes, key=pointer_type)), tensors, checks, numbers)


def _nested(header: str | None, lines: list[str]) -> list[str]:
    return [f"{header} {{", *(f"  {line}" for line in lines), "}"] if header and lines else lines
