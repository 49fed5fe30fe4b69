"""Loads and stores: a vector at a time where its elements are neighbours and aligned, and else one by one."""

import sympy
import torch
from torch._inductor.virtualized import V

from torch_vk._inductor.codegen.arithmetic import HALVES, Operations, by_name, dtype_of
from torch_vk._inductor.codegen.glsl import LENGTH, LOOP
from torch_vk._inductor.codegen.indexing import Indexer, python
from torch_vk._inductor.codegen.positions import Coverage
from torch_vk._inductor.codegen.predicates import Predicates
from torch_vk._inductor.codegen.program import Argument, Value
from torch_vk.vk._kernel import pointer_type


class Memory:
    def __init__(self, indexer: Indexer, coverage: Coverage) -> None:
        self.indexer, self.arithmetic, self.program = indexer, indexer.arithmetic, indexer.program
        self.coverage, self.predicates = coverage, Predicates(indexer, coverage)

    @property
    def operations(self) -> Operations:
        return by_name(self.load, self.load_seed)

    def pointer(self, source: str, dtype: torch.dtype) -> Argument:
        return self.program.argument(pointer_type(dtype), source, dtype)

    def buffer(self, name: str) -> Argument:
        renamed = V.graph.scheduler.mutation_real_name if V.graph.scheduler else {}
        return self.pointer(renamed.get(name, name), V.graph.get_dtype(name))

    def load(self, name: str, index: sympy.Expr) -> Value:
        """One of the graph's buffers. A tensor on the CPU stands for one number, which the host passes."""
        if V.graph.get_buffer(name).get_device_or_error().type == "cpu":
            dtype, source = V.graph.get_dtype(name), f"reinterpret_tensor({name}, (), (), {python(index)}).item()"
            return self.indexer.from_host(source, dtype, dtype.is_floating_point)
        pointer = self.buffer(name)
        return self.read(pointer, index, version=(name, pointer.written and len(self.program.phases)))

    def load_seed(self, name: str, offset: int) -> Value:
        return self.read(self.buffer(name), sympy.Integer(offset))

    def read(self, pointer: Argument, index: sympy.Expr, version: object = None) -> Value:
        arithmetic, indexer, masks = self.arithmetic, self.indexer, self.predicates.masks
        dtype, index = dtype_of(pointer), indexer.simplify(index)
        stored = torch.int32 if dtype == torch.bool else dtype
        type, pointer.read = arithmetic.type_of(stored), True
        flags = masks + (self.predicates.in_row() if self._varies_in_row(index) else [])
        vector = self._vector(pointer, index, masks)
        if vector and vector[0] == "s":
            vector = self._vector(pointer, index, flags)
        if vector:
            axis, offset = vector
            count = self.coverage.count if axis == "e" else None
            count = count or indexer.make(LENGTH[axis], type="int", inline=True)
            if guards := masks if axis == "e" else flags:
                count = indexer.make("{0} ? {1} : 0", arithmetic.all_of(guards), count, type="int")
            value = Value(type, "load_vector({0}, {1}, {2}, {vector})", (pointer, offset, count), vector=axis)
        elif flags:
            operands = (pointer, arithmetic.all_of(flags), indexer.offset(index))
            value = Value(type, "load_at({0}, {1} ? {2} : 0)", operands)
        else:
            value = Value(type, "load_at({0}, {1})", (pointer, indexer.offset(index)))
        value.dtype, value.coarse = arithmetic.computed_as(stored), dtype in HALVES
        return arithmetic.to_dtype(self.program.add(value, version), dtype)

    def write(self, pointer: Argument, index: sympy.Expr, value: Value, flags: list[Value]) -> Value:
        arithmetic, predicates = self.arithmetic, self.predicates
        dtype, index = dtype_of(pointer), self.indexer.simplify(index)
        value = arithmetic.to_dtype(arithmetic.to_dtype(value, dtype), torch.int32 if dtype == torch.bool else dtype)
        flags = self.coverage.flags + predicates.masks + predicates.in_bounds + flags
        pointer.written = True
        if (vector := self._vector(pointer, index, flags)) is None:
            operands = (arithmetic.all_of(flags + predicates.in_row()), pointer, self.indexer.offset(index), value)
            return self.program.store("if ({0}) store_at({1}, {2}, {3});", *operands)
        axis, offset = vector
        counts = [self.coverage.count] if axis == "e" and self.coverage.count else []
        gather = f"{value.type} values[{LENGTH[axis]}]; {LOOP[axis]} values[{axis}] = {{3}};"
        call = "store_part({1}, {2}, {4}, values);" if counts else "store_whole({1}, {2}, values);"
        condition = arithmetic.all_of(flags if axis == "e" else flags + predicates.in_row())
        return self.program.store(
            f"if ({{0}}) {{{{ {gather} {call} }}}}", condition, pointer, offset, value, *counts, vector=axis
        )

    def _vector(self, pointer: Argument, index: sympy.Expr, flags: list[Value]) -> tuple[str, Value] | None:
        """The axis along which `index` is an aligned vector, all under the same flags, and the vector's offset."""
        for along, length in self.indexer.vectors.items():
            if (
                any(along.name in flag.axes for flag in flags)
                or (start := self.indexer.vector_start(index, along)) is None
            ):
                continue
            if along.name not in (offset := self.indexer.offset(start)).axes:
                pointer.alignment = max(pointer.alignment, length * dtype_of(pointer).itemsize)
                return along.name, offset
        return None

    def _varies_in_row(self, index: sympy.Expr) -> bool:
        return any("e" in value.axes for name in index.free_symbols if (value := self.indexer.values.get(name)))
