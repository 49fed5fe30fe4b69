"""Inductor's random numbers, on kernels/lib/fused_random.glsl."""

import sympy
import torch
from torch.utils._sympy.functions import FloorDiv, ModularIndexing

from torch_vk._inductor.codegen.arithmetic import Operations, by_name
from torch_vk._inductor.codegen.indexing import E, Indexer, is_multiple
from torch_vk._inductor.codegen.program import Value


class Random:
    def __init__(self, indexer: Indexer) -> None:
        self.indexer, self.arithmetic = indexer, indexer.arithmetic

    @property
    def operations(self) -> Operations:
        return by_name(self.rand, self.randn, self.randint64)

    def rand(self, seed: Value, offset: Value) -> Value:
        return self._draw(torch.float32, "random_uniform", seed, *self._word(offset))

    def randn(self, seed: Value, offset: Value) -> Value:
        return self._draw(torch.float32, "random_normal", seed, *self._word(offset))

    def randint64(self, seed: Value, offset: Value, low: Value, high: Value) -> Value:
        operands = [self.arithmetic.to_dtype(operand, torch.int64) for operand in (seed, offset, low, high)]
        return self._draw(torch.int64, "random_integer", *operands)

    def _draw(self, dtype: torch.dtype, function: str, *operands: Value) -> Value:
        self.arithmetic.program.preamble['#include "lib/fused_random.glsl"'] = None
        places = ", ".join(f"{{{place}}}" for place in range(len(operands)))
        return self.arithmetic.value(dtype, f"{function}({places})", *operands)

    def _word(self, offset: Value) -> list[Value]:
        """The block of four words that holds an element's bits, and its word. A vector shares the work on a block."""
        if offset.index is None:
            texts = ("int64_t({0}) >> 2", "int64_t({0}) & 3")
            return [self.arithmetic.value(torch.int64, text, offset) for text in texts]
        start = sympy.expand(offset.index - E)
        if start.has(E) or not is_multiple(start, 4):
            block, word = FloorDiv(offset.index, sympy.Integer(4)), ModularIndexing(offset.index, 1, 4)
        else:
            block, word = sympy.expand(start / 4) + FloorDiv(E, sympy.Integer(4)), ModularIndexing(E, 1, 4)
        return [self.indexer.number(part, torch.int64) for part in (block, word)]
