"""Which entries, dtypes and samples a run takes, and the calls that it makes of each sample."""

import dataclasses
import fnmatch
import functools
import random
import zlib
from collections.abc import Callable

import torch
from torch.utils._pytree import tree_leaves, tree_map_only

# Without --full. Every new layout and dtype is a kernel to compile, which is nearly all of the cost.
SAMPLES = 4
LARGEST_QUICK_SAMPLE = 10_000
PERMUTED_SAMPLES = 4  # Even with --full.


def _scaled_product(a, b, a_scales, a_recipes, a_swizzles, b_scales, b_recipes, b_swizzles, bias, dtype):
    product = (a.double() * a_scales[0]) @ (b.double() * b_scales[0])
    return (product if bias is None else product + bias).to(dtype)


@functools.cache
def entries():
    from torch.testing._internal import common_methods_invocations as module  # Takes seconds to import.

    # The wrapper restores the generator, whose advance is how a random call is recognized.
    module.wrapper_set_seed = lambda function, *args, **kwargs: function(*args, **kwargs)
    # PyTorch 2.11 lists this one for a CPU that lacks it, so there the formula is the standard.
    if not torch._C._dispatch_has_kernel_for_dispatch_key("aten::_scaled_mm_v2", "CPU"):
        torch.library.impl("aten::_scaled_mm_v2", "cpu", _scaled_product)
    by_name = {op.full_name: op for op in module.op_db}
    # With AMX, oneDNN takes this product over, and overflows to NaN even where PyTorch's own kernel saturates.
    if product := by_name.get("torch._scaled_mm"):
        product.op = torch.backends.mkldnn.flags(enabled=False, allow_tf32=None)(product.op)
    return by_name


def dtype_name(dtype):
    return str(dtype).removeprefix("torch.")


def matches(name, patterns):
    return any(fnmatch.fnmatchcase(name, pattern) for pattern in patterns)


def choose(config, dtypes_of, share):
    """The run's pairs of entry and dtype: all of them, those named, or one dtype each of a seeded `share`."""
    names, dtypes = config.getoption("--entries"), config.getoption("--dtypes")
    for name, op in entries().items():
        offered = sorted((d for d in dtypes_of(op) if not dtypes or dtype_name(d) in dtypes), key=str)
        if not offered or (names and not matches(name, names)):
            continue
        if config.getoption("--full") or dtypes:
            yield from ((op, dtype) for dtype in offered)
            continue
        seeded = random.Random(f"{name} {config.getoption('--seed')}")
        if seeded.random() < share or names:
            usual = torch.float32 in offered and (names or seeded.random() < 0.5)
            yield op, torch.float32 if usual else seeded.choice(offered)


def tensors_in(tree):
    return [leaf for leaf in tree_leaves(tree) if isinstance(leaf, torch.Tensor)]


@dataclasses.dataclass
class Call:
    """One use of an operator. The tensors in the arguments are on the CPU."""

    form: str
    function: Callable
    args: tuple
    kwargs: dict
    differentiated: Callable | None = None  # Of the results, what the gradients are taken of.
    invariants: Callable | None = None  # See rules.py.

    @classmethod
    def of(cls, form, function, sample):
        return cls(form, function, (sample.input, *sample.args), sample.kwargs, sample.output_process_fn_grad)

    def __str__(self):
        def brief(tensor):
            strides = "" if tensor.layout != torch.strided or tensor.is_contiguous() else f"/{list(tensor.stride())}"
            return f"{dtype_name(tensor.dtype)}{list(tensor.shape)}{strides}"

        args, kwargs = tree_map_only(torch.Tensor, brief, (self.args, self.kwargs))
        return f"{self.form} {args} {kwargs or ''}".replace("'", "")


def generate(function, op, dtype, requires_grad):
    """Calls one of the entry's sample functions directly: its methods walk the stack and seed every device."""
    seed = zlib.crc32(op.full_name.encode())
    torch.default_generator.manual_seed(seed)
    random.seed(seed)
    return list(function(op, "cpu", dtype, requires_grad))


def few(samples, count, op):
    samples = [s for s in samples if all(t.numel() <= LARGEST_QUICK_SAMPLE for t in tensors_in((s.input, s.args)))]
    return random.Random(op.full_name).sample(samples, min(count, len(samples)))


def _is_extreme(sample):
    tensors = [t for t in tensors_in((sample.input, sample.args)) if t.is_floating_point() or t.is_complex()]
    return any(t.numel() > 1 and t.itemsize > 1 and not (t.to(torch.complex128).abs() < 500).all() for t in tensors)


def _gapped_like(tensor):
    return tensor.new_zeros((*tensor.shape, 2))[..., 1]


def _permuted(tensor):
    """The same values with the strides in reverse order, off the alignment, and lazily conjugated."""
    moved = tensor.new_zeros(tensor.numel() + 1)[1:].view(tensor.shape[::-1]).permute(tuple(range(tensor.dim()))[::-1])
    return moved.conj().copy_(tensor.detach()).detach().requires_grad_(tensor.requires_grad)


def _writing_forms(op, call, sample, out=True):
    """The `out=` forms, into tensors to be resized and into strided ones, and the in-place form."""
    args, kwargs = tree_map_only(torch.Tensor, torch.detach, (call.args, call.kwargs))
    try:
        result = op(*tree_map_only(torch.Tensor, torch.clone, args), **kwargs)
    except Exception:
        return
    results = list(result) if isinstance(result, tuple | list) else [result]
    if not results or not all(isinstance(t, torch.Tensor) and t.layout == torch.strided for t in results):
        return
    single = isinstance(result, torch.Tensor)

    def into(*args, out, **kwargs):
        # Some of the CPU's kernels, such as avg_pool3d, ignore the strides of `out`.
        targets = [t.contiguous() if t.is_cpu else t for t in out]
        op(*args, **kwargs, out=targets[0] if single else tuple(targets))
        return [t if t is target else t.copy_(target) for t, target in zip(out, targets, strict=True)]

    if op.supports_out and out:
        yield Call("out", into, args, kwargs | {"out": [t.new_empty(0) for t in results]})
        yield Call("out", into, args, kwargs | {"out": [_gapped_like(t) for t in results]})
    if op.inplace_variant and single and isinstance(args[0], torch.Tensor) and not sample.broadcasts_input:
        yield Call("in-place", op.inplace_variant, args, kwargs)


def _has_layout(sample):
    tensors = tensors_in((sample.input, sample.args, sample.kwargs))
    return any(t.numel() > 1 for t in tensors) and all(t.layout == torch.strided for t in tensors)


def calls(op, dtype, count):
    """Samples in three layouts, the forms that write, and reference inputs: all, or some of those."""
    differentiable = op.supports_autograd and dtype in op.supported_backward_dtypes("cpu")
    samples = generate(op.sample_inputs_func, op, dtype, differentiable)
    references = generate(op.reference_inputs_func, op, dtype, False) if op.reference_inputs_func else []
    # Most lists of reference inputs open with the samples.
    if [s.summary() for s in references[: len(samples)]] == [s.summary() for s in samples]:
        references = references[len(samples) :]
    varied, permuted = samples, few(filter(_has_layout, samples), PERMUTED_SAMPLES, op)
    if count is not None:
        samples = few(samples, count, op) or samples[:1]
        references = sorted(few(references, len(references), op), key=_is_extreme, reverse=True)[: count // 2]
        varied, permuted = samples[: max(count // 4, 1)], permuted[: max(count // 4, 1)]

    yield from (Call.of("plain", op.op, sample) for sample in samples)
    for sample in varied:
        if _has_layout(sample):
            yield Call.of("non-contiguous", op.op, sample.noncontiguous())
        yield from _writing_forms(op, Call.of("plain", op.op, sample), sample)
    for sample in permuted:
        call = Call.of("permuted", op.op, sample)
        call.args, call.kwargs = tree_map_only(torch.Tensor, _permuted, (call.args, call.kwargs))
        yield call
        yield from _writing_forms(op, call, sample, out=False)
    yield from (Call.of("reference", op.op, sample) for sample in references)
