"""Which operators tracing takes apart on "vk"."""

import functools
from collections.abc import Callable
from types import ModuleType
from typing import Any

import torch
from torch._C import DispatchKey
from torch._ops import OpOverload

from torch_vk._inductor.operators import RESIZING, UNDECOMPOSED, on_vk, overloads
from torch_vk._patches.registry import patch

aten = torch.ops.aten


def _except_on_vk(decompose: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(decompose)
    def decompose_elsewhere(*args: Any, **kwargs: Any) -> Any:
        return NotImplemented if on_vk(args) else decompose(*args, **kwargs)

    return decompose_elsewhere


@patch("torch._inductor.decomposition", "decompositions", "fast_random_decomps.cache_clear")
def keep_tuned_operators_whole(module: ModuleType) -> None:
    """Inductor has one table of decompositions for all devices, and would take apart what has a tuned kernel."""
    for op in overloads(UNDECOMPOSED):
        if op in module.decompositions:
            module.decompositions[op] = _except_on_vk(module.decompositions[op])
    module.fast_random_decomps.cache_clear()


@patch("torch._inductor.decomposition", "decompositions", "fast_random_decomps.cache_clear")
def sum_the_gradient_of_a_bias_apart(module: ModuleType) -> None:
    """Only on GPUs that it knows does Inductor sum a convolution's bias gradient itself, so that the sum can fuse."""
    decompose = module.decompositions[aten.convolution_backward.default]

    @functools.wraps(decompose)
    def convolution_backward(gradient: torch.Tensor, *args: Any) -> Any:
        *rest, wanted = args
        if not (on_vk(gradient) and wanted[2] and any(wanted[:2])):
            return decompose(gradient, *args)
        of_input, of_weight, _ = aten.convolution_backward(gradient, *rest, [*wanted[:2], False])
        return of_input, of_weight, gradient.sum([0, *range(2, gradient.dim())])

    module.decompositions[aten.convolution_backward.default] = convolution_backward
    module.fast_random_decomps.cache_clear()


@patch("torch._inductor.decomposition", "decompositions", "fast_random_decomps.cache_clear")
def fill_indices_with_a_cpu_scalar(module: ModuleType) -> None:
    """The decomposition of `index_fill` refuses a value that is on the CPU, which eager mode takes."""
    decompose = module.decompositions[aten.index_fill.int_Tensor]

    @functools.wraps(decompose)
    def index_fill(x: torch.Tensor, dim: int, index: torch.Tensor, value: torch.Tensor) -> Any:
        return decompose(x, dim, index, value.to(x.device, x.dtype) if on_vk(x) and value.is_cpu else value)

    module.decompositions[aten.index_fill.int_Tensor] = index_fill
    module.fast_random_decomps.cache_clear()


@patch("torch._inductor.decomposition")
def trace_resizing_whole(module: ModuleType) -> None:
    """Tracing takes resizing apart before autograd sees it, unless the device's own dispatch key has an entry."""
    from torch._decomp.decompositions import upsample_compute_output_size

    def by_size(op: OpOverload, x: torch.Tensor, size: list[int] | None, *options: Any) -> Any:
        """ATen's own step from the `vec` overload takes no symbolic sizes."""
        *align_corners, factors = options
        size = upsample_compute_output_size(x.size(), size, factors)
        return op(x, size, *align_corners, *(factors or ()))

    for op in overloads(RESIZING):
        if DispatchKey.Autograd in op.py_kernels or DispatchKey.CompositeImplicitAutograd in op.py_kernels:
            whole = functools.partial(op._op_dk, DispatchKey.Autograd)
            sized = functools.partial(by_size, op.overloadpacket.default)
            op.py_impl(DispatchKey.AutogradPrivateUse1)(sized if op._overloadname == "vec" else whole)
