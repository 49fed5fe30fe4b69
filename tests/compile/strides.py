"""Finds the operators whose results on "vk" have other strides than tracing predicts. Compiled graphs copy those."""

import torch
from torch._dispatch.python import enable_python_dispatcher
from torch._subclasses import FakeTensorMode
from torch._subclasses.fake_tensor import DataDependentOutputException, DynamicOutputShapeException
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only


def stays_whole(op):
    """Whether compiled graphs call the operator's eager kernel."""
    from torch._inductor import compile_fx, lowering

    from torch_vk._inductor.operators import UNDECOMPOSED, overloads

    if op in overloads(UNDECOMPOSED) or op in lowering.fallbacks or "convolution" in op.name():
        return True
    if op.is_view or op._schema.is_mutable or op in compile_fx.select_decomp_table():
        return False
    return op not in lowering.lowerings or any(
        word in op.name() for word in ("scatter", "index", "sort", "cum", "pool")
    )


def significant_strides(tensor):
    return [stride for size, stride in zip(tensor.shape, tensor.stride(), strict=True) if size > 1]


class Mispredictions(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.checked, self.found = set(), {}

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        results = op(*args, **(kwargs or {}))
        if op.namespace != "aten" or not stays_whole(op):
            return results
        mode = FakeTensorMode()
        fake_args, fake_kwargs = tree_map_only(torch.Tensor, mode.from_tensor, (args, kwargs or {}))
        try:
            with mode, enable_python_dispatcher():
                predictions = op(*fake_args, **fake_kwargs)
        except (DataDependentOutputException, DynamicOutputShapeException):
            return results
        self.checked.add(op)
        for place, (actual, predicted) in enumerate(zip(tree_leaves(results), tree_leaves(predictions), strict=True)):
            comparable = torch.is_tensor(actual) and torch.is_tensor(predicted) and actual.shape == predicted.shape
            if comparable and actual.numel() and significant_strides(actual) != significant_strides(predicted):
                given = [(tuple(x.shape), x.stride()) for x in tree_leaves(args) if torch.is_tensor(x)]
                self.found.setdefault(f"{op}[{place}]", []).append(
                    f"{actual.stride()}, predicted {predicted.stride()}, from {given}"
                )
        return results
