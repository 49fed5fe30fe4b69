"""Builds one kernel, by calling the bodies of its fused nodes."""

import functools

import sympy
from torch._inductor.scheduler import SchedulerNode
from torch._inductor.virtualized import V

from torch_vk._inductor.codegen.arithmetic import Arithmetic, Operations
from torch_vk._inductor.codegen.handler import Handler
from torch_vk._inductor.codegen.indexing import Indexer
from torch_vk._inductor.codegen.memory import Memory
from torch_vk._inductor.codegen.positions import Positions
from torch_vk._inductor.codegen.program import Program, Value
from torch_vk._inductor.codegen.reductions import Parts, Reductions
from torch_vk._inductor.codegen.space import Axis, Space
from torch_vk._inductor.codegen.tiling import Tiling


class FusedKernel:
    """With `parts`, it is one half of a split reduction: the one that writes them if the tiling splits."""

    def __init__(self, space: Space, tiling: Tiling, has_float64: bool, parts: Parts | None = None) -> None:
        self.space, self.tiling = space, tiling
        self.merging = parts is not None and tiling.splits == 1
        reduced = Axis(parts.splits, parts.splits) if parts and self.merging else space.reduced
        self.program = Program()
        self.arithmetic = Arithmetic(self.program, has_float64)
        self.indexer = Indexer(self.arithmetic)
        self.positions = Positions(self.indexer, tiling, space.kept, reduced)
        self.memory = Memory(self.indexer, self.positions.coverage)
        self.reductions = Reductions(self.memory, self.positions, space, parts)
        self._held: dict[str, Value] = {}  # The buffers whose element at this position is in a register.
        self._stores: dict[str, list[Value]] = {}
        self._reloaded: set[str] = set()

        for nodes, reducing in space.segments:
            if reducing and space.reduced.numel != 1:
                self._add_pass(nodes)
            else:
                for node in nodes:
                    self._add_node(node, reducing=False)
        self.removed = [name for name in self._stores if name not in self._reloaded and space.is_local(name)]
        unneeded = {store for name in self.removed for store in self._stores[name]}
        self.program.effects = [effect for effect in self.program.effects if effect not in unneeded]

    @property
    def extents(self) -> list[sympy.Expr]:
        """How far the kernel counts. The largest of these decides at each launch how many bits `Index` has."""
        positions = self.space.kept.numel * self.space.reduced.numel
        others = [size for size in self.indexer.magnitudes if size not in self.positions.limits]
        return [positions, *(size for size in others if not (positions / size).is_integer)]

    def _add_pass(self, nodes: list[SchedulerNode]) -> None:
        self.positions.enter()
        for node in nodes:
            self._add_node(node, reducing=True)
        self.positions.leave()
        if self.tiling.looped:
            self._held = {name: value for name, value in self._held.items() if "s" not in value.axes}
        for node, name, index, value in self.reductions.finish():
            self._store(node, False, name, index, value)

    def _add_node(self, node: SchedulerNode, reducing: bool) -> None:
        operations: Operations = {
            "load": self._load,
            "store": functools.partial(self._store, node, reducing),
            "reduction": functools.partial(self.reductions.reduction, node),
            "store_reduction": functools.partial(self.reductions.store_reduction, node),
        }
        if reducing and self.merging:
            # The parts stand for what the body would compute. It is called only to say where its result goes.
            operations["load"] = lambda name, index: self.arithmetic.constant(0, V.graph.get_dtype(name))
            self.memory.predicates.reset(reporting=False)
        reduced = (sympy.S.Zero, sympy.S.Zero) if self.merging else self.positions.reduced
        with V.set_ops_handler(Handler(self.memory, operations)):
            node._body(*self.space.variables(node, self.positions.kept, reduced))
        self.memory.predicates.reset()

    def _load(self, name: str, index: sympy.Expr) -> Value:
        if name in self._held:
            return self._held[name]
        self._reloaded.add(name)
        return self.memory.load(name, index)

    def _store(
        self, node: SchedulerNode, reducing: bool, name: str, index: sympy.Expr, value: Value, mode: str | None = None
    ) -> None:
        if mode is not None:
            raise NotImplementedError(f'torch.compile cannot generate a store with {mode} for "vk"')
        if name in V.graph.removed_buffers:
            return
        self._held[name] = value = self.arithmetic.to_dtype(value, V.graph.get_dtype(name))
        if name in V.graph.name_to_buffer:
            self._held |= dict.fromkeys(node.get_output(name).get_mutations(), value)
        pointer, flags = self.memory.buffer(name), [] if reducing else self.positions.is_first()
        if flags and V.graph.scheduler.mutation_real_name.get(name, name) != name:
            self.program.phases[-1].fenced = True  # The result's other threads may still need the old value.
        self._stores.setdefault(name, []).append(self.memory.write(pointer, index, value, flags))
