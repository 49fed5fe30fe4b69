"""Runs the bodies of fused nodes as Inductor's `OpsHandler`, which builds their kernel."""

from dataclasses import dataclass, field

import sympy
import torch
from torch._inductor.scheduler import SchedulerNode
from torch._inductor.virtualized import V

from torch_vk._inductor.indexing import python
from torch_vk._inductor.memory import Memory
from torch_vk._inductor.program import BOTH, ELEMENT, UNIFORM, Argument, Value
from torch_vk._inductor.reductions import Reducer, reducer_for
from torch_vk._inductor.space import Axis, Space
from torch_vk._inductor.tiling import Tiling, Walk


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


class FusedKernel(Memory):
    """With `parts`, it is one half of a split reduction: the one that writes them if the tiling splits."""

    def __init__(self, space: Space, tiling: Tiling, has_float64: bool, parts: Parts | None = None) -> None:
        self.space, self.parts = space, parts
        self.merging = parts is not None and tiling.splits == 1
        reduced = Axis(parts.splits, parts.splits) if parts and self.merging else space.reduced
        super().__init__(tiling, space.kept, reduced, has_float64)
        self._held: dict[str, Value] = {}  # The buffers whose element at this position is in a register.
        self._stores: dict[str, list[Value]] = {}
        self._reloaded: set[str] = set()
        self._accumulators: dict[object, Accumulator] = {}
        self._results: list[tuple[SchedulerNode, str, sympy.Expr, Result]] = []
        self._reducing = False
        for nodes, reducing in space.segments:
            if reducing and space.reduced.numel != 1:
                self._run_pass(nodes)
            else:
                self._run_nodes(nodes)
        self.removed = [name for name in self._stores if name not in self._reloaded and space.is_local(name)]
        unneeded = {store for name in self.removed for store in self._stores[name]}
        self.program.effects = [effect for effect in self.program.effects if effect not in unneeded]

    def _run_nodes(self, nodes: list[SchedulerNode]) -> None:
        reduced = (sympy.S.Zero, sympy.S.Zero) if self.merging else self.positions.reduced
        for node in nodes:
            self._node = node
            with V.set_ops_handler(self):  # type: ignore[arg-type]
                self._node._body(*self.space.variables(self._node, self.positions.kept, reduced))
            self.masks, self.sound = [], []

    def _run_pass(self, nodes: list[SchedulerNode]) -> None:
        self.positions.enter()
        self._reducing, self.muted = True, self.merging
        self._run_nodes(nodes)
        self._reducing = self.muted = False
        self.positions.leave()
        if self.tiling.looped:
            self._held = {name: value for name, value in self._held.items() if "s" not in value.axes}

        fields = {accumulator: self._finish(accumulator) for accumulator in self._accumulators.values()}
        if self.parts and not self.merging:
            for accumulator, values in fields.items():
                self._write_parts(self.parts, accumulator, values)
        else:
            for node, name, index, (accumulator, place) in self._results:
                self._node = node
                self.store(name, index, fields[accumulator][place])
        self._accumulators, self._results = {}, []

    def _buffer(self, name: str) -> Argument:
        return self.pointer(V.graph.scheduler.mutation_real_name.get(name, name), V.graph.get_dtype(name))

    def load(self, name: str, index: sympy.Expr) -> Value:
        if name in self._held:
            return self._held[name]
        if self.muted:
            return self.constant(0, V.graph.get_dtype(name))
        if V.graph.get_buffer(name).get_device_or_error().type == "cpu":
            return self.read_from_host(name, index)
        self._reloaded.add(name)
        pointer = self._buffer(name)
        return self.read(pointer, index, version=(name, pointer.written and len(self.program.phases)))

    def load_seed(self, name: str, offset: int) -> Value:
        return self.read(self._buffer(name), sympy.Integer(offset))

    def _leads(self) -> list[Value]:
        """One of the lanes that share a result stores it."""
        lane = self.positions.lane
        return [] if self._reducing or lane == 0 else [self.value(torch.bool, "{0} == 0", self.indexer.offset(lane))]

    def store(self, name: str, index: sympy.Expr, value: Value, mode: str | None = None) -> None:
        if mode is not None:
            raise NotImplementedError(f'torch.compile cannot generate a store with {mode} for "vk"')
        if self.muted or name in V.graph.removed_buffers:
            return
        self._held[name] = value = self.to_dtype(value, V.graph.get_dtype(name))
        if name in V.graph.name_to_buffer:
            self._held |= dict.fromkeys(self._node.get_output(name).get_mutations(), value)
        pointer, leads = self._buffer(name), self._leads()
        if leads and V.graph.scheduler.mutation_real_name.get(name, name) != name:
            self.program.phases[-1].fenced = True  # The other lanes may still need the old value.
        self._stores.setdefault(name, []).append(self.write(pointer, index, value, leads))

    @property
    def _in_columns(self) -> bool:
        return self.tiling.walk == Walk.COLUMNS

    def reduction(
        self, dtype: torch.dtype, src_dtype: torch.dtype, reduction_type: str, value: Value | tuple[Value, ...]
    ) -> Result | tuple[Result, ...]:
        reducer = reducer_for(reduction_type, src_dtype, self)
        key = (reducer, tuple(self.parts.places[self._node]) if self.parts and self.merging else value)
        if key not in self._accumulators:
            self.program.preamble[reducer.definition] = None
            self._accumulators[key] = self._accumulate(reducer, reduction_type, value)
        accumulator = self._accumulators[key]
        accumulator.nodes.append(self._node)
        results = tuple((accumulator, place) for place in range(len(reducer.fields)))
        return results if reduction_type.startswith("welford") else results[-1]

    def store_reduction(self, name: str, index: sympy.Expr, value: Result) -> None:
        self._results.append((self._node, name, index, value))

    def _variable(self, type: str, initial: str) -> str:
        """One for each result of the thread."""
        name, declarations = f"total{next(self._names)}", self.program.phases[-1].declarations
        if self._in_columns:
            declarations.append(f"{type} {name}[WIDTH]; EACH_ELEMENT {name}[e] = {initial};")
            return f"{name}[e]"
        declarations.append(f"{type} {name} = {initial};")
        return name

    def _accumulate(self, reducer: Reducer, kind: str, value: Value | tuple[Value, ...]) -> Accumulator:
        operands = list(value) if isinstance(value, tuple) else [value]
        if self.parts and self.merging:
            places = zip(self.parts.places[self._node], reducer.fields, strict=True)
            split = self.positions.reduced[1]
            operands = [self.read(*self._part(self.parts, dtype, place, split)) for place, (_, dtype) in places]
        elif kind.startswith("arg") and len(operands) == 1:
            row, column = self.positions.reduced
            operands.append(self.indexer.offset(sympy.expand(row * self.space.reduced.columns + column)))
        operands[0] = self.to_dtype(operands[0], reducer.fields[0][1])

        total = state = self._variable(reducer.state, reducer.initial)
        update = f"{total} = {reducer.name}_merge({total}, {reducer.compose()});"
        if len(operands) < len(reducer.fields):
            first = self._variable(str(operands[0].type), "0")
            update, state = f"{reducer.name}_add({total}, {first}, {{0}});", f"{reducer.name}_settle({total}, {first})"
        self.program.effect(f"if ({{{len(operands)}}}) {update}", *operands, self.all_of(self.existing()), loops=BOTH)
        return Accumulator(reducer, state)

    def _finish(self, accumulator: Accumulator) -> list[Value]:
        reducer, tiling, text = accumulator.reducer, self.tiling, accumulator.state
        if tiling.lanes > 1:
            lanes = f"{tiling.threads // tiling.lanes}, THREADS" if tiling.interleaved else tiling.lanes
            text = f"{reducer.name}_reduce({text}, {lanes})"
        state = self.program.add(Value(reducer.state, text, loops=ELEMENT if self._in_columns else UNIFORM))
        return [self.value(dtype, f"{self.type_of(dtype)}({{0}}{path})", state) for path, dtype in reducer.fields]

    def _part(self, parts: Parts, dtype: torch.dtype, place: int, split: sympy.Expr) -> tuple[Argument, sympy.Expr]:
        row, column = self.positions.kept
        index = (place * parts.splits + split) * parts.results + row * self.space.kept.columns + column
        return self.pointer(parts.buffer(dtype), dtype), index

    def _write_parts(self, parts: Parts, accumulator: Accumulator, values: list[Value]) -> None:
        dtypes = [dtype for _, dtype in accumulator.reducer.fields]
        places = [parts.reserve(dtype) for dtype in dtypes]
        parts.places |= dict.fromkeys(accumulator.nodes, places)
        for dtype, place, value in zip(dtypes, places, values, strict=True):
            self.write(*self._part(parts, dtype, place, self.positions.split), value, self._leads())
