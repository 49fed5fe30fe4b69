"""Runs a function on the CPU and on the device, and compares the results and the gradients."""

import contextlib
import functools

import pytest
import torch
from torch.utils._pytree import tree_leaves, tree_map_only

from tests.support.terms import largest, size_of_terms

WIDER = {torch.float16: torch.float32, torch.bfloat16: torch.float32, torch.complex32: torch.complex64}
WIDEST = dict.fromkeys((torch.float16, torch.bfloat16, torch.float32), torch.float64)
WIDEST |= dict.fromkeys((torch.complex32, torch.complex64), torch.complex128)

# A sum taken in another order differs by a share of its terms, however small the sum itself is.
# This is that share, of the largest result or, if that cancels, of its terms.
# Everything else has torch.testing's tolerances.
SUM_ERROR = {torch.float16: 1e-3, torch.bfloat16: 8e-3, torch.float32: 1e-5, torch.float64: 1e-12}


def needs_dtype(dtype):
    """Skips the test on a device that cannot compute in this dtype."""
    if dtype.to_real() == torch.float64 and not torch.ops.torch_vk.has_float64():
        pytest.skip("the device has no float64")


def noise(*shape, dtype=torch.float32):
    """Random values of any dtype, on the CPU."""
    if dtype.is_floating_point or dtype.is_complex:
        return torch.randn(shape, dtype=WIDER.get(dtype, dtype)).to(dtype)
    return torch.randint(-9 if dtype.is_signed else 0, 2 if dtype == torch.bool else 10, shape).to(dtype)


def to_device(tensor, device="vk"):
    """A copy with the same strides, storage offset and lazy bits, which `Tensor.to` would not keep."""
    storage = torch.empty(0, dtype=torch.uint8).set_(tensor.untyped_storage()).to(device, copy=True)
    moved = torch.empty(0, dtype=tensor.dtype, device=device)
    moved.set_(storage.untyped_storage(), tensor.storage_offset(), tensor.shape, tensor.stride())
    moved = moved.conj() if tensor.is_conj() else moved
    return (moved._neg_view() if tensor.is_neg() else moved).detach().requires_grad_(tensor.requires_grad)


@contextlib.contextmanager
def counting():
    """Yields a dictionary that, after the block, holds what the block added to `torch.vk.stats()`."""
    added, before = {}, torch.vk.stats()
    yield added
    added.update({name: count - before[name] for name, count in torch.vk.stats().items()})


@contextlib.contextmanager
def matmul_precision(precision):
    torch.set_float32_matmul_precision(precision)
    try:
        yield
    finally:
        torch.set_float32_matmul_precision("highest")


def sum_tolerances(expected, terms=0.0):
    """The relative and the absolute tolerance of a floating result that is summed from terms of this size.

    Terms count only up to one, so that bad conditioning cannot excuse every answer.
    """
    share, limits = SUM_ERROR[expected.dtype.to_real()], torch.finfo(expected.dtype)
    last_bit = limits.smallest_normal * limits.eps  # Of a denormal number.
    return share, max(share * largest(expected), share * min(terms, 1), last_bit)


def assert_close(actual, expected, *, exact=False, sums=False, terms=0.0):
    """Compares one result from the device with the CPU's. `terms` is the size of those of a sum that cancels."""
    if not isinstance(expected, torch.Tensor):
        return torch.testing.assert_close(actual, expected, equal_nan=True)
    actual, expected, tolerance = actual.detach().cpu(), expected.detach(), {}
    if exact:
        tolerance = {"rtol": 0, "atol": 0}
    elif sums and expected.dtype.to_real() in SUM_ERROR:
        tolerance = dict(zip(("rtol", "atol"), sum_tolerances(expected, terms), strict=True))
    return torch.testing.assert_close(actual, expected, equal_nan=True, **tolerance)


def _run(function, args, kwargs, prepare, rounded_like=None):
    """The results, then the gradients of every argument that requires one."""
    args, kwargs = tree_map_only(torch.Tensor, prepare, (args, kwargs))
    leaves = [t for t in tree_leaves((args, kwargs)) if isinstance(t, torch.Tensor) and t.requires_grad]
    results = tree_leaves(function(*args, **kwargs))
    outputs = [t for t in results if isinstance(t, torch.Tensor) and t.requires_grad]
    if leaves and outputs:
        with torch.random.fork_rng([]):
            torch.default_generator.manual_seed(1)
            # Exact in every dtype, so that a run in float32 gets the same ones.
            upstream = [noise(*t.shape, dtype=torch.cfloat if t.is_complex() else torch.float) for t in outputs]
        upstream = [(g * 16).view(-1).view(torch.float).round().div(16).view(g.dtype).view(g.shape) for g in upstream]
        upstream = [torch.empty_like(t).copy_(g) for g, t in zip(upstream, outputs, strict=True)]
        results += torch.autograd.grad(outputs, leaves, upstream, allow_unused=True)
    if rounded_like is None:
        return results
    return [a.to(b.dtype) if isinstance(b, torch.Tensor) else a for a, b in zip(results, rounded_like, strict=True)]


def _widen(tensor, wider):
    dtype = wider.get(tensor.dtype, tensor.dtype)
    return tensor.detach().to(dtype, copy=True).requires_grad_(tensor.requires_grad)


def _assert_close_to_any(actual, references, **options):
    """A reference is computed only once those before it have failed."""
    for reference in references[:-1]:
        with contextlib.suppress(AssertionError):
            return assert_close(actual, reference(), **options)
    return assert_close(actual, references[-1](), **options)


def assert_matches_cpu(function, *args, exact=False, sums=False, cancels=False, broadcasts=False, **kwargs):
    """Calls `function` with the CPU tensors in the arguments, and again with their copies on the device.

    Arguments that require gradients have those compared too. For half types, the CPU's float32
    answer, rounded, is right as well. `exact` allows no difference; `sums` allows for another
    order of summation. `cancels` is for a formula that costs the CPU its digits: its float64 answer
    is then right as well. `broadcasts` says that the gradients are sums, whatever the results are.
    """
    expected = _run(function, args, kwargs, lambda t: to_device(t, "cpu"))
    with counting() as counts:
        actual = _run(function, args, kwargs, to_device)
    assert counts["fallbacks"] == 0
    dtypes = WIDEST if cancels else WIDER
    can_widen = any(isinstance(t, torch.Tensor) and t.dtype in dtypes for t in tree_leaves((args, kwargs)))
    wider = functools.cache(lambda: _run(function, args, kwargs, lambda t: _widen(t, dtypes), rounded_like=expected))
    leaves = sum(isinstance(t, torch.Tensor) and t.requires_grad for t in tree_leaves((args, kwargs)))
    first_gradient = max(len(expected) - leaves, 1)
    for index, (ours, theirs) in enumerate(zip(actual, expected, strict=True)):
        if isinstance(theirs, torch.Tensor):
            assert (ours.device.type, ours.dtype) == ("vk", theirs.dtype)
        elif theirs is None:
            assert ours is None
            continue
        summed = sums or (broadcasts and index >= first_gradient)
        references = [lambda theirs=theirs: theirs, lambda index=index: wider()[index]][: 1 + can_widen]
        try:
            _assert_close_to_any(ours, references, exact=exact, sums=summed)
        except AssertionError:
            if exact or not summed or not isinstance(theirs, torch.Tensor):
                raise
            terms = size_of_terms(lambda index=index: _run(function, args, kwargs, lambda t: _widen(t, WIDEST))[index])
            _assert_close_to_any(ours, references, sums=True, terms=terms)
