"""Moves the elementwise work that follows a product or a convolution into that kernel. See kernels/product/epilogue.h.

It rewrites a graph that has been lowered, and so has each chain of elementwise operators in one buffer already.
"""

import itertools
from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

import sympy
import torch
from torch._inductor import ir
from torch._inductor.ops_handler import DefaultHandler
from torch._inductor.virtualized import V
from torch.fx.experimental.symbolic_shapes import free_unbacked_symbols

from torch_vk._inductor.codegen.arithmetic import HALVES, Arithmetic
from torch_vk._inductor.codegen.glsl import write_function
from torch_vk._inductor.codegen.indexing import python, symbol
from torch_vk._inductor.codegen.program import Program, Value

_FLOATS = (torch.float32, *HALVES)
_MOST_OPERANDS = 8  # Mirrors epilogue.cpp.
_MOST_OPERATIONS = 40  # A kernel repeats the function for each sum that a thread holds.


class _UnfitError(Exception):
    pass


def _require(condition: object) -> None:
    if not condition:
        raise _UnfitError


class Product(NamedTuple):
    result: ir.Buffer
    operations: list[Any]  # Those that the fused call replaces.
    method: str  # Of `torch.classes.torch_vk.Epilogue`.
    factors: Sequence[Any]
    options: Sequence[Any] = ()
    bias: Any = None
    bias_axis: int = -1  # Where its last dimension lies in the result.


def _product_of(node: Any) -> Product | None:
    if isinstance(node, ir.ExternKernelOut) and all(node.kwargs.get(name, 1) == 1 for name in ("alpha", "beta")):
        if node.python_kernel_name in ("extern_kernels.mm", "extern_kernels.bmm"):
            return Product(node, [node], "matmul", node.inputs)
        if node.python_kernel_name == "extern_kernels.addmm":
            return Product(node, [node], "matmul", node.inputs[1:], bias=node.inputs[0])
    # Older versions of Inductor take even a lone result out of its call with a node of its own.
    call = node.inputs[0] if isinstance(node, ir.MultiOutput) else node
    if not isinstance(node, ir.Buffer) or isinstance(node.get_output_spec(), ir.MultiOutputLayout):
        return None
    if isinstance(call, ir.FallbackKernel) and call.op_overload is torch.ops.aten.convolution.default:
        image, weight, bias, *geometry, transposed, _, groups = call.unflatten_args(call.inputs, call.constant_args)[0]
        rank = len(image.get_size()) - 2
        if rank in (2, 3) and all(isinstance(number, int) for each in (*geometry, [groups]) for number in each):
            options = [*(list(each) * (rank // len(each)) for each in geometry), transposed, groups]
            replaced = [node] if call is node else [call, node]
            return Product(node, replaced, "convolution", [image, weight], options, bias, bias_axis=1)
    return None


class View(NamedTuple):
    """A buffer, with the sizes of the product's result."""

    name: str
    strides: tuple[sympy.Expr, ...]
    offset: sympy.Expr

    def reference(self, sizes: Sequence[sympy.Expr]) -> str:
        shape, strides = (f"({', '.join(map(python, numbers))},)" for numbers in (sizes, self.strides))
        return f"reinterpret_tensor({self.name}, {shape}, {strides}, {python(self.offset)})"


class _Axes:
    """The axes of an elementwise buffer, which must be those of the product's result, in any order, whole or split."""

    def __init__(self, sizes: Sequence[sympy.Expr]) -> None:
        self.position = [sympy.S.Zero if size == 1 else symbol(f"axis{axis}") for axis, size in enumerate(sizes)]
        self.sizes = {axis: size for axis, size in zip(self.position, sizes, strict=True) if size != 1}
        self.parts: list[list[sympy.Symbol]] = []  # For each axis of the result, from the innermost on.

    def _linear(self, index: sympy.Expr) -> tuple[dict[sympy.Symbol, sympy.Expr], sympy.Expr]:
        index = sympy.expand(V.graph.sizevars.simplify_with_ranges(index, self.sizes))
        steps = {axis: index.coeff(axis) for axis in self.sizes}
        offset = sympy.expand(index - sum(axis * step for axis, step in steps.items()))
        for number in (offset, *steps.values()):
            _require(number.free_symbols.isdisjoint(self.sizes) and not free_unbacked_symbols(number))
            _require(V.graph.sizevars.statically_known_geq(number, 0))
        return steps, offset

    def match(self, layout: ir.Layout, index: sympy.Expr) -> None:
        """`index` is where the result is read."""
        steps, offset = self._linear(index)
        for size, stride in zip(layout.size, layout.stride, strict=True):
            self.parts.append([])
            covered = sympy.S.One
            while not _equal(covered, size):
                axis = next((axis for axis, step in steps.items() if _equal(step, stride * covered)), None)
                _require(axis is not None)
                del steps[axis]
                self.parts[-1].append(axis)
                covered *= self.sizes[axis]
        _require(offset == 0 and not steps)

    def view(self, name: str, index: sympy.Expr) -> View:
        steps, offset = self._linear(index)
        for parts in self.parts:
            _require(all(_equal(steps[b], steps[a] * self.sizes[a]) for a, b in itertools.pairwise(parts)))
        return View(name, tuple(steps[parts[0]] if parts else sympy.S.Zero for parts in self.parts), offset)


def _equal(a: sympy.Expr, b: sympy.Expr) -> bool:
    return V.graph.sizevars.statically_known_equals(a, b)


def _bias_view(product: Product) -> View:
    layout, rank = product.bias.get_layout(), len(product.result.get_size())
    strides = [sympy.S.Zero if size == 1 else stride for size, stride in zip(layout.size, layout.stride, strict=True)]
    strides += [sympy.S.Zero] * (rank - 1 - product.bias_axis % rank)
    return View(product.bias.get_name(), (*[sympy.S.Zero] * (rank - len(strides)), *strides), layout.offset)


class _Tracer(DefaultHandler):
    """Takes loads and arithmetic. An epilogue does not know its position, and cannot report an error."""

    def __init__(self, product: Product) -> None:
        self.arithmetic = Arithmetic(Program("lib/fused_arithmetic.glsl"), has_float64=True)
        self.loads: dict[tuple[str, sympy.Expr], Value] = {}
        self.product, self.count = product, 0
        dtype = product.result.get_dtype()
        self.parameters = [self._parameter("x", dtype), *[self._parameter("bias", dtype)] * (product.bias is not None)]
        total = self.arithmetic.operations["add"](*self.parameters) if self.parameters[1:] else self.parameters[0]
        self.stored = self.arithmetic.to_dtype(total, dtype, use_compute_types=False)  # As the product would be.

    def _parameter(self, name: str, dtype: torch.dtype) -> Value:
        return self.arithmetic.value(dtype, name, inline=True, coarse=dtype in HALVES)

    def load(self, name: str, index: sympy.Expr) -> Value:
        dtype, is_product = V.graph.get_dtype(name), name == self.product.result.get_name()
        _require(dtype in (*_FLOATS, torch.bool) and ir.get_device_type(V.graph.get_buffer(name)) == "vk")
        if (name, index) not in self.loads:
            self.loads[name, index] = self.stored if is_product else self._parameter(f"x{len(self.loads)}", dtype)
        return self.loads[name, index]

    def _default(self, name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        self.count += name not in ("constant", "to_dtype")
        _require(name in self.arithmetic.operations and self.count <= _MOST_OPERATIONS)
        return self.arithmetic.operations[name](*args, **kwargs)


class FusedProduct(ir.ExternKernel):
    """Takes the name and the layout of the elementwise buffer. Raises `_UnfitError` if it cannot stand for that."""

    def __init__(self, product: Product, buffer: ir.ComputedBuffer) -> None:
        axes, tracer = _Axes(buffer.get_size()), _Tracer(product)
        with V.set_ops_handler(tracer):
            result = buffer.data.inner_fn(axes.position)
        reads = [index for name, index in tracer.loads if name == product.result.get_name()]
        others = {place: value for place, value in tracer.loads.items() if value is not tracer.stored}
        parameters = [*tracer.parameters, *others.values()]
        _require(len(reads) == 1 and len(parameters) <= 1 + _MOST_OPERANDS)
        axes.match(product.result.get_layout(), reads[0])
        self.product = product
        self.output = axes.view(buffer.get_name(), buffer.get_layout().make_indexer()(axes.position))
        self.operands = [_bias_view(product)] if product.bias is not None else []
        self.operands += [axes.view(*place) for place in others]

        code = write_function(tracer.arithmetic.program, "generated", parameters, getattr(result, "value", result))
        _require(not code.dtypes)
        call = f"generated({', '.join(f'{each.type}({each.text})' for each in parameters)})"
        names = [each.text for each in parameters[1:]]
        self.definition = f"torch.classes.torch_vk.Epilogue({call!r}, {names}, [], '''\\\n{code.source}''')"

        inputs = [*product.factors, *(V.graph.get_buffer(view.name) for view in self.operands)]
        with ir.IRNode.current_origins(buffer.origins | product.result.origins):
            super().__init__(buffer.get_name(), buffer.get_layout(), self.unwrap_storage(inputs))
        self.operation_name = buffer.get_operation_name()

    def should_allocate(self) -> bool:
        return True

    def codegen(self, wrapper: Any) -> None:
        sizes = self.product.result.get_size()
        arguments = [self.output.reference(sizes), *(factor.codegen_reference() for factor in self.product.factors)]
        operands = ", ".join(operand.reference(sizes) for operand in self.operands)
        arguments += [*map(repr, self.product.options), f"[{operands}]", "[]"]
        wrapper.writeline(f"{wrapper.define(self.definition)}.{self.product.method}({', '.join(arguments)})")


def _takes_an_epilogue(product: Product) -> bool:
    result, inputs = product.result, [*product.factors, *[product.bias] * (product.bias is not None)]
    sizes = [size for each in (result, *inputs) for size in each.get_size()]
    return (
        ir.get_device_type(result) == "vk"
        and isinstance(result.get_layout(), ir.FixedLayout)
        and result.get_dtype() in _FLOATS
        and all(V.graph.get_dtype(each.get_name()) == result.get_dtype() for each in inputs)
        and not free_unbacked_symbols(sizes)
        and all(V.graph.sizevars.statically_known_gt(size, 0) for size in sizes)
    )


def _is_own_kernel(buffer: Any, readers: Sequence[Any]) -> bool:
    """Whether it is elementwise, and would not be a part of a reduction's kernel anyway."""
    return (
        isinstance(buffer, ir.ComputedBuffer)
        and type(buffer.data) is ir.Pointwise
        and isinstance(buffer.get_layout(), ir.FixedLayout | ir.NonOwningLayout)
        and buffer.get_dtype() in _FLOATS
        and not any(isinstance(each, ir.ComputedBuffer) and each.get_reduction_type() for each in readers)
    )


def fuse_into_products() -> None:
    graph = V.graph
    products = [product for product in map(_product_of, graph.operations) if product and _takes_an_epilogue(product)]
    if not products:
        return
    readers: dict[str, list[Any]] = defaultdict(list)
    mutations, mutations_until = 0, {}
    for operation in graph.operations:
        mutations += any(output.get_mutation_names() for output in operation.get_outputs())
        mutations_until[operation.get_operation_name()] = mutations
        for name in {read.name for read in operation.get_read_writes().reads}:
            readers[name].append(operation)
    needed = {*graph.get_output_names(), *graph.mutated_buffers}
    replacements: dict[str, FusedProduct | None] = {}  # By the operation's name.
    for product in reversed(products):  # Of two that one buffer reads, the later moves less far.
        name = product.result.get_name()
        if name in needed or len(readers[name]) != 1:
            continue
        (buffer,) = readers[name]
        if buffer.get_operation_name() in replacements or not _is_own_kernel(buffer, readers[buffer.name]):
            continue
        # The product will run later than it did, so nothing may change its factors in between.
        if mutations_until[buffer.get_operation_name()] != mutations_until[product.operations[0].get_operation_name()]:
            continue
        try:
            fused = FusedProduct(product, buffer)
        except _UnfitError:
            continue
        replacements |= {operation.get_operation_name(): None for operation in product.operations}
        replacements[fused.get_operation_name()] = fused
        graph.name_to_buffer[fused.get_name()] = graph.name_to_op[fused.get_operation_name()] = fused
    kept = (replacements.get(operation.get_operation_name(), operation) for operation in graph.operations)
    graph.operations[:] = [operation for operation in kept if operation is not None]
