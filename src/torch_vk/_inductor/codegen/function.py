"""Builds a GLSL function of one element, which may read the graph's buffers, for a tuned kernel to call."""

from collections.abc import Callable

import sympy
import torch
from torch._inductor.virtualized import OpsValue, V

from torch_vk._inductor.codegen.arithmetic import HALVES, Arithmetic
from torch_vk._inductor.codegen.glsl import Code, write_function
from torch_vk._inductor.codegen.handler import Handler
from torch_vk._inductor.codegen.indexing import Indexer, symbol
from torch_vk._inductor.codegen.memory import Memory
from torch_vk._inductor.codegen.positions import Coverage
from torch_vk._inductor.codegen.program import Program, Value


class Function:
    """Declare its parameters in order, and then `write` it.

    The shader that calls it sets LARGE as kernels/launch/custom.h describes, with `indexer.magnitudes` as positions.
    """

    def __init__(self, name: str, has_float64: bool) -> None:
        self.name, self.program = name, Program()
        self.arithmetic = Arithmetic(self.program, has_float64)
        self.indexer = Indexer(self.arithmetic)
        self._parameters: list[Value] = []

    def element(self, name: str, dtype: torch.dtype) -> Value:
        """A parameter that is a tensor's element. Half types arrive as `float`."""
        self._parameters.append(self.arithmetic.value(dtype, name, inline=True, coarse=dtype in HALVES))
        return self._parameters[-1]

    def coordinate(self, name: str, size: sympy.Expr | int) -> sympy.Symbol:
        """A parameter of type `Index`, which the caller keeps below `size`."""
        self._parameters.append(self.indexer.make(name, inline=True))
        return self.indexer.bind(symbol(name), self._parameters[-1], size)

    def write(
        self, body: Callable[[], Value | OpsValue], held: dict[str, Value] | None = None, failure: str | None = None
    ) -> Code:
        """`body` calls Inductor's `ops`. It loads the graph's buffers from memory, but for those in `held`.

        A check that fails runs the statement `failure`, if there is one, instead of reporting.
        """
        memory = Memory(self.indexer, Coverage())
        memory.predicates.failure = failure

        def load(name: str, index: sympy.Expr) -> Value:
            return held[name] if held and name in held else memory.load(name, index)

        with V.set_ops_handler(Handler(memory, {"load": load})):
            result = body()
        returned = result.value if isinstance(result, OpsValue) else result
        return write_function(self.program, self.name, self._parameters, returned)
