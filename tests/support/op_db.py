"""Tests operators against the CPU on the samples of PyTorch's own `op_db`."""

import functools
import math
import random

import pytest
import torch
from torch.utils._pytree import tree_map_only

from tests.support.compare import assert_matches_cpu, needs_dtype

SAMPLES = 6  # Of each entry and dtype, without --full. Every new layout and dtype is a kernel to compile.


@functools.cache
def _entries():
    from torch.testing._internal.common_methods_invocations import op_db  # Takes seconds to import.

    return {op.full_name: op for op in op_db}


def _cases(names, skipped_dtypes, share, full):
    if not full and share < 1:
        names = random.Random(0).sample(names, math.ceil(share * len(names)))
    for name in names:
        op = _entries()[name]
        dtypes = sorted((d for d in op.supported_dtypes("cpu") - skipped_dtypes if "float8" not in str(d)), key=str)
        if not full:
            others = [dtype for dtype in dtypes if dtype != torch.float32]
            chosen = random.Random(name).sample(others, min(1, len(others)))
            dtypes = [dtype for dtype in dtypes if dtype == torch.float32 or dtype in chosen]
        for dtype in dtypes:
            yield pytest.param(op, dtype, id=f"{name}-{str(dtype).removeprefix('torch.')}")


def _on_device_of(tensors, value):
    """Samples name the CPU where an operator takes a device."""
    device = next((t.device for t in tensors if isinstance(t, torch.Tensor)), None)
    return device if device is not None and isinstance(value, str | torch.device) and str(value) == "cpu" else value


def _check_sample(op, sample, **options):
    def call(first, args, kwargs):
        kwargs = {name: _on_device_of([first], value) for name, value in kwargs.items()}
        return sample.output_process_fn_grad(op(first, *args, **kwargs))

    try:
        assert_matches_cpu(
            call, sample.input, sample.args, sample.kwargs, broadcasts=sample.broadcasts_input, **options
        )
    except Exception as error:
        error.add_note(f"on {sample.summary()}")
        raise


def _check_other_forms(op, sample, **options):
    """The `out=` and in-place forms, where the entry has them and they give one tensor."""
    first, args, kwargs = tree_map_only(torch.Tensor, torch.detach, (sample.input, sample.args, sample.kwargs))
    result = op(first, *args, **kwargs)
    if not isinstance(result, torch.Tensor):
        return

    def into(out, first, args, kwargs):
        # Some of the CPU's kernels, such as avg_pool3d, ignore the strides of `out`.
        out = out.contiguous() if out.is_cpu else out
        op(first, *args, **{name: _on_device_of([out], value) for name, value in kwargs.items()}, out=out)
        return out

    def in_place(first, args, kwargs):
        op.inplace_variant(first, *args, **kwargs)
        return first

    if op.supports_out:
        assert_matches_cpu(into, result.new_empty(0), first, args, kwargs, **options)
        assert_matches_cpu(into, result.new_zeros((*result.shape, 2))[..., 1], first, args, kwargs, **options)
    if (
        op.inplace_variant
        and isinstance(first, torch.Tensor)
        and (first.shape, first.dtype) == (result.shape, result.dtype)
    ):
        assert_matches_cpu(in_place, first.clone(), args, kwargs, **options)


def op_db_test(*names, skipped_dtypes=frozenset(), share=1.0, references=False, **options):
    """Makes a test of the named entries, forward and backward, on plain and non-contiguous samples.

    It takes float32 and one other dtype, and a few samples; `--full` takes them all.
    Of a large family, it takes only that `share` of the entries. With `references`, `--full` also
    tries the reference inputs, forward: NaN, infinities, extreme values and mixed dtypes.
    `options` go to `assert_matches_cpu`.
    """

    def test(op, dtype, request):
        needs_dtype(torch.float64 if op.name == "float_power" else dtype)
        differentiable = op.supports_autograd and dtype in op.supported_backward_dtypes("cpu")
        samples = list(op.sample_inputs("cpu", dtype, requires_grad=differentiable))
        assert samples
        if not request.config.getoption("--full"):
            samples = random.Random(op.full_name).sample(samples, min(SAMPLES, len(samples)))
        for sample in samples:
            _check_sample(op, sample, **options)
        for sample in samples if request.config.getoption("--full") else samples[:1]:
            _check_sample(op, sample.noncontiguous(), **options)
            _check_other_forms(op, sample, **options)
        if references and request.config.getoption("--full"):
            for sample in op.reference_inputs("cpu", dtype):
                # A sample of plain numbers has nothing to put on the device.
                if any(isinstance(operand, torch.Tensor) for operand in (sample.input, *sample.args)):
                    _check_sample(op, sample, **options)

    test.op_db_cases = lambda full: list(_cases(names, skipped_dtypes, share, full))
    return test
