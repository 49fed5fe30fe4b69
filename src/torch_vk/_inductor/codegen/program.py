"""A kernel as a graph of values.

A thread works on STEPS vectors of WIDTH neighbouring elements, counted by `s` and `e`. Each value knows along which of
the two it varies, and is computed in the loops of those alone: an offset once for each vector, a channel's scale once
for all vectors.
"""

from dataclasses import dataclass, field

import sympy
import torch

Axes = frozenset[str]
UNIFORM: Axes = frozenset()
STEP: Axes = frozenset("s")
ELEMENT: Axes = frozenset("e")
BOTH = STEP | ELEMENT


@dataclass(eq=False)
class Value:
    """`text` is an expression, or a statement if there is no type. `{0}`, `{1}`... stand for the operands."""

    type: str | None
    text: str
    operands: tuple["Value", ...] = ()
    loops: Axes = UNIFORM  # Those in which it is computed.
    vector: str = ""  # The axis along which one statement fills it, as the array `{vector}`.
    inline: bool = False  # Its text is written at each use.
    dtype: torch.dtype | None = None  # Of a tensor's element. Offsets have none.
    index: sympy.Expr | None = None  # What it equals, if positions and sizes alone say so.
    coarse: bool = False  # It stems from a 16-bit float.
    quick: str | None = None  # A text that is a few ULP worse, which does for coarse values.
    sensitive: bool = False  # One ULP in an operand can change it altogether.

    @property
    def axes(self) -> Axes:
        return self.loops | frozenset(self.vector)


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


class Program:
    def __init__(self, library: str = "lib/fused.glsl") -> None:
        self.preamble = {f'#include "{library}"': None}
        self.phases = [Phase()]
        self.effects: list[Value] = []
        self._known: dict[object, Value] = {}
        self._arguments: dict[tuple[str, str], Argument] = {}

    def argument(self, type: str, text: str, dtype: torch.dtype | None = None) -> Argument:
        return self._arguments.setdefault((type, text), Argument(type, text, inline=True, dtype=dtype))

    def add(self, value: Value, version: object = None) -> Value:
        """`value` in the loops that its operands need, or an equal one from before."""
        key = (value.type, value.dtype, value.text, value.operands, value.loops, value.vector, version)
        if key not in self._known:
            value.loops = value.loops.union(*(operand.axes for operand in value.operands)) - frozenset(value.vector)
            value.coarse = value.coarse or any(operand.coarse for operand in value.operands)
            self._known[key] = value
            if not value.inline:
                self.phases[-1].values.append(value)
        return self._known[key]

    def effect(self, text: str, *operands: Value, loops: Axes = UNIFORM) -> Value:
        statement = self.add(Value(None, text, operands, loops))
        self.effects.append(statement)
        return statement

    def store(self, text: str, *operands: Value, vector: str = "") -> Value:
        loops = UNIFORM.union(*(operand.axes for operand in operands)) - frozenset(vector)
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
