"""FlexAttention in a compiled graph: its `score_mod` and `mask_mod` as GLSL, and the call of the kernel that has them.

kernels/attention/generated.glsl describes what the kernel expects.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch._inductor import ir
from torch._inductor.kernel.flex import common
from torch._inductor.virtualized import V
from torch.utils._pytree import tree_leaves

from torch_vk._inductor.codegen.function import Function
from torch_vk._inductor.codegen.glsl import Code
from torch_vk._inductor.codegen.indexing import python
from torch_vk._inductor.codegen.program import Value
from torch_vk._inductor.codegen.scheduling import properties_of

POSITION = dict.fromkeys(("batch", "head", "query", "key"), torch.int32)
_CAPTURES = "layout(buffer_reference, std430, buffer_reference_align = 8) readonly buffer Captures"


class Written(NamedTuple):
    name: str
    code: Code
    entry: str  # The function that the kernel calls.
    counts: list[str]  # How far it counts, in Python.
    matters: bool  # It returns more than the score or the gradient that it was given.

    @property
    def captures(self) -> bool:
        return bool(self.code.tensors or self.code.numbers)


class UserFunction:
    """One of the user's functions of a single score, as Inductor lowers it. A gradient that it takes is one."""

    def __init__(
        self,
        name: str,
        graph: ir.Subgraph,
        device: torch.device,
        takes: dict[str, torch.dtype],
        captures: Sequence[Any],
    ) -> None:
        self.name, self.device, self.takes, self.captures = name, device, takes, captures
        placeholders = [common.create_placeholder(f"flex_{name}", dtype, device) for name, dtype in takes.items()]
        self.result: Any = tree_leaves(common.build_subgraph_buffer([*placeholders, *captures], graph))[0]

    def write(self) -> Written:
        function = Function(f"user_{self.name}", properties_of(self.device).has_float64)
        arithmetic, dtype = function.arithmetic, torch.float32 if "score" in self.takes else torch.bool
        parameters = {name: function.element(name, kind) for name, kind in self.takes.items() if name != "gradient"}
        held = parameters | {"gradient": arithmetic.constant(1, torch.float32)}
        returned: list[Value] = []

        def body() -> Value:
            value = 0.0 if self.result is None else self.result.data.make_loader()([])
            returned.append(arithmetic.to_dtype(getattr(value, "value", value), dtype))
            return returned[0]

        code = function.write(body, {f"flex_{name}": value for name, value in held.items()}, "strayed = true")
        captures = [f"Captures(captures).of_{self.name}"] if code.tensors or code.numbers else []
        signature = ", ".join(f"{value.type} {name}" for name, value in parameters.items())
        call = f"{function.name}({', '.join([*captures, *parameters])})"
        entry = f"{returned[0].type} {self.name}(uint64_t captures, {signature}) {{ return {call}; }}"
        given = held["gradient" if "gradient" in self.takes else next(iter(parameters))]
        return Written(self.name, code, entry, list(map(python, function.indexer.magnitudes)), returned[0] is not given)


def _definition(written: Sequence[Written]) -> str:
    """The Python that defines the kernel."""
    matters = {function.name: function.matters for function in written}
    lines = ['#include "attention/generated.glsl"', f"#define CHANGES_SCORES {matters['changed_score']:d}"]
    lines += [f"#define HAS_SLOPE {matters.get('score_slope', False):d}"]
    lines += [function.code.source for function in written]
    if members := [f"user_{each.name}_captures of_{each.name};" for each in written if each.captures]:
        lines.append(f"{_CAPTURES} {{ {' '.join(members)} }};")
    source = "\n".join([*lines, *(function.entry for function in written)])
    dtypes = sorted({dtype for function in written for dtype in function.code.dtypes}, key=str)
    return f"vk.FlexAttention('''\\\n{source}\n''', {dtypes}, {matters['changed_score']})"


def _reference(value: Any) -> str:
    return "None" if value is None else str(value.codegen_reference())


class FlexCall(ir.ExternKernel):
    """Its value is a list of tensors. `operands` and `lists` are those of `runtime.FlexAttention`."""

    def __init__(
        self,
        functions: Sequence[UserFunction],
        operands: Sequence[Any],
        lists: Sequence[Any],
        scale: Any,
        block_sizes: Sequence[Any],
    ) -> None:
        self.functions, self.scale, self.block_sizes = functions, scale, block_sizes
        self.operands, self.lists = ([x and self.realize_input(x) for x in part] for part in (operands, lists))
        captures = [capture for function in functions for capture in function.captures]
        tensors = [self.realize_input(capture) for capture in captures if isinstance(capture, ir.IRNode)]
        inputs = [tensor for tensor in (*self.operands, *self.lists, *tensors) if tensor is not None]
        for tensor in inputs:
            if ir.is_storage_and_layout(tensor):
                ir.as_storage_and_layout(tensor, freeze=True)
        sizes = [capture for capture in captures if not isinstance(capture, ir.IRNode)]
        super().__init__(None, ir.MultiOutputLayout(device=functions[0].device), self.unwrap_storage(inputs), sizes)
        self.name = V.graph.register_buffer(self)
        V.graph.register_operation(self)

    def results(self, traced: Sequence[torch.Tensor]) -> list[ir.TensorBox]:
        self.layouts = [ir.FallbackKernel.tensor_to_layout(tensor) for tensor in traced]
        outputs = [ir.MultiOutput(layout, self, [(list, place)]) for place, layout in enumerate(self.layouts)]
        return [ir.TensorBox.create(output) for output in outputs]

    def codegen(self, wrapper: Any) -> None:
        written = [function.write() for function in self.functions]
        kernel = wrapper.define(_definition(written))
        # Each function's tensors come before its numbers.
        captures = [each.text for function in written for each in (*function.code.tensors, *function.code.numbers)]
        counts = [count for function in written for count in function.counts]
        arguments = [
            f"[{', '.join(map(_reference, self.operands))}]",
            python(self.scale),
            f"[{', '.join(map(_reference, self.lists))}]",
            f"[{', '.join(map(python, self.block_sizes))}, max([{', '.join(['0', *counts])}])]",
            f"[{', '.join(captures)}]",
            f"[{', '.join(map(wrapper.codegen_shape_tuple, (layout.stride for layout in self.layouts)))}]",
        ]
        wrapper.writeline(f"{self.get_name()} = {kernel}({', '.join(arguments)})")
