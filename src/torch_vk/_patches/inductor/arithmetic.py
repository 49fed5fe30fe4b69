"""Simplifications that hold for numbers, but not for floats or for integers that wrap."""

from collections.abc import Callable
from types import ModuleType
from typing import Any

import torch

from torch_vk._inductor.operators import on_vk
from torch_vk._patches.registry import patch
from torch_vk._patches.wrapping import wrap

# Bounds for dynamic shapes. They keep `roll` and its kin symbolic, so that those need no 64-bit division.
LARGEST_SIZE = 2**40  # No device holds a tensor of that many elements.
LARGEST_COUNT = 2**56  # For a product of different sizes and positions, as in a flattened tensor.


def _exact_range(dtype: torch.dtype) -> tuple[int, int]:
    """The integers that a dtype holds. Half types are computed in float32."""
    if dtype.is_floating_point:
        largest = 2**53 if dtype == torch.float64 else 2**24
        return -largest, largest
    return (0, 1) if dtype == torch.bool else (torch.iinfo(dtype).min, torch.iinfo(dtype).max)


def _stays_within(propagation: Any, expr: Any, lowest: int, highest: int) -> bool:
    import sympy
    from torch.utils._sympy.functions import FloorDiv
    from torch.utils._sympy.value_ranges import ValueRanges, bound_sympy

    expr, known, ranges = sympy.sympify(expr), dict(propagation.var_to_range), {}
    if not all(symbol.is_integer for symbol in expr.free_symbols):
        return False
    for symbol in expr.free_symbols:
        widest = ValueRanges(0, LARGEST_SIZE) if symbol.is_nonnegative else ValueRanges(*_exact_range(torch.int64))
        given = known.get(symbol, widest)
        lower = max(given.lower, widest.lower)
        ranges[symbol] = ValueRanges(lower, max(lower, min(given.upper, widest.upper)))

    def is_size(factor: sympy.Expr) -> bool:
        whole = factor.args[0] if isinstance(factor, FloorDiv) else factor
        return bool(whole.is_Symbol and whole.is_nonnegative)

    def with_one_count(product: sympy.Expr) -> sympy.Expr:
        sizes = sympy.Mul(*filter(is_size, product.args))
        if not sizes.is_Mul:
            return product
        count, bounds = sympy.Dummy(integer=True, nonnegative=True), bound_sympy(sizes, ranges)
        ranges[count] = ValueRanges(min(bounds.lower, LARGEST_COUNT), min(bounds.upper, LARGEST_COUNT))
        return product / sizes * count

    bounds = bound_sympy(expr.replace(lambda part: part.is_Mul, with_one_count), ranges)
    return bool(lowest <= bounds.lower and bounds.upper <= highest)


def _is_exact(propagation: Any, name: str, operands: list[Any], result: Any) -> bool:
    if name in ("mod", "remainder"):  # Both become an expression that is not defined for negative numbers.
        unsure = [operand.expr for operand in operands if not getattr(operand.expr, "is_nonnegative", False)]
        return all(_stays_within(propagation, expr, 0, 2**63) for expr in unsure)
    if not operands or result.dtype.is_floating_point:
        return True
    dtypes = {result.dtype, *(operand.dtype for operand in operands if operand.dtype.is_floating_point)}
    return all(_stays_within(propagation, result.expr, *_exact_range(dtype)) for dtype in dtypes)


@patch("torch._inductor.index_propagation", "IndexPropagation.propagate_sympy", "IndexPropagation.fallback", "V")
def let_integers_from_positions_wrap(module: ModuleType) -> None:
    """Inductor does arithmetic on `arange` with unbounded integers, even past a cast to a narrow dtype."""

    def propagate_sympy(propagate: Callable[..., Any], self: Any, name: str, args: Any, kwargs: Any) -> Any:
        result = propagate(self, name, args, kwargs)
        on_device = "vk" in getattr(module.V.graph, "device_types", ())
        if not (on_device and getattr(result, "is_symbolic", False)) or result.value.is_constant():
            return result
        operands = [operand.value for operand in args if isinstance(operand, module.IndexPropVar)]
        return result if _is_exact(self, name, operands, result.value) else self.fallback(name, args, kwargs)

    wrap(module.IndexPropagation, "propagate_sympy", propagate_sympy)


@patch("torch._inductor.fx_passes.joint_graph", "UniformValueConstantFolder._add_peephole_patterns")
def multiply_floats_by_zero(module: ModuleType) -> None:
    """Inductor folds `x * 0` to zero, even for an infinity or a NaN."""

    def add_peephole_patterns(add: Callable[..., None], folder: Any) -> None:
        add(folder)
        for node in list(folder.node_replacements):
            value = node.meta["val"]
            if on_vk(value) and (value.is_floating_point() or value.is_complex()):
                del folder.node_replacements[node]

    wrap(module.UniformValueConstantFolder, "_add_peephole_patterns", add_peephole_patterns)
