"""The `out=` and in-place forms of every entry, with each output laid over each input.

The samples are too small to show a race within a dispatch. They show an operator of several steps that writes its
output before the last has read its inputs. The standard is the same call with the input in memory of its own.
"""

import itertools

import pytest
import torch
from torch.utils._pytree import tree_flatten, tree_unflatten

from tests.op_db import cases
from tests.op_db.rules import rule_for
from tests.op_db.run import place

pytestmark = pytest.mark.filterwarnings("ignore")

SHARE = 0.06  # Of the entries, without --full.
SAMPLES = 3
# The step between elements, and where the input starts, in elements of the wider dtype. ATen sees only the first.
PLACEMENTS = [(1, 0), (2, 0), (2, 2)]


def pytest_generate_tests(metafunc):
    def dtypes_of(op):
        supported = op.supported_dtypes("cpu") if op.supports_out or op.inplace_variant else ()
        return [dtype for dtype in (torch.float32, torch.int64, torch.complex64) if dtype in supported][:1]

    chosen = [
        pair for pair in cases.choose(metafunc.config, dtypes_of, SHARE) if not rule_for(pair[0].full_name).undefined
    ]
    metafunc.parametrize(("op", "dtype"), chosen, ids=[op.full_name for op, _ in chosen])


def is_movable(value):
    return isinstance(value, torch.Tensor) and value.is_vk and value.layout == torch.strided and value.numel() > 0


def lay(like, buffer, step, offset):
    """A view of `buffer` with the shape, the dtype and the order of dimensions of `like`."""
    strides = [step * stride for stride in torch.empty_like(like, device="meta").stride()]
    return buffer.view(like.dtype).as_strided(like.shape, strides, offset // like.itemsize)


def writing_forms(op, call):
    """Each as a function of a list of values, the values, and which of them it writes."""
    leaves, structure = tree_flatten(place(call, "vk", on_host=rule_for(op.full_name).on_host)[:2])

    def invoke(function, values, **more):
        args, kwargs = tree_unflatten(values[: len(leaves)], structure)
        torch.manual_seed(0)
        return function(*args, **kwargs, **more)

    result = invoke(op, [leaf.clone() if is_movable(leaf) else leaf for leaf in leaves])
    results = list(result) if isinstance(result, tuple | list) else [result]
    if op.supports_out and all(isinstance(t, torch.Tensor) and t.layout == torch.strided for t in results):
        pack = (lambda outs: outs[0]) if isinstance(result, torch.Tensor) else tuple
        values = leaves + [torch.zeros_like(t) for t in results]
        yield lambda v: invoke(op, v, out=pack(v[len(leaves) :])), values, range(len(leaves), len(values))
    if op.inplace_variant:
        yield lambda v: invoke(op.inplace_variant, v), leaves, [0]


def outcome(function, values, written, output, source, placement, shared):
    step, shift = placement
    pair = values[output], values[source]
    width = max(t.itemsize for t in pair)
    buffer = torch.zeros((max(t.numel() for t in pair) * step + shift) * width, dtype=torch.uint8, device="vk")
    values = [value.clone() if is_movable(value) else value for value in values]
    values[output] = lay(pair[0], buffer, step, 0).copy_(pair[0])
    values[source] = lay(pair[1], buffer, step, shift * width).copy_(pair[1])
    if not shared:
        values[source] = lay(pair[1], buffer.clone(), step, shift * width)
    function(values)
    return [values[position].cpu() for position in written]


def test_inputs_are_read_first(op, dtype, request):
    count = request.config.getoption("--samples") or (4 * SAMPLES if request.config.getoption("--full") else SAMPLES)
    faults = []
    for sample in cases.few(cases.generate(op.sample_inputs_func, op, dtype, False), count, op):
        call = cases.Call.of("plain", op.op, sample)
        try:
            forms = list(writing_forms(op, call))
        except (RuntimeError, TypeError):
            continue  # tests/op_db judges what is refused anyway.
        for function, values, written in forms:
            movable = {position for position, value in enumerate(values) if is_movable(value)}
            for case in itertools.product(movable & set(written), movable - set(written), PLACEMENTS):
                try:
                    expected = outcome(function, values, written, *case, shared=False)
                except (RuntimeError, IndexError, TypeError):
                    continue  # Such as an in-place call that would broadcast, or `as_tuple` with `out`.
                try:
                    actual = outcome(function, values, written, *case, shared=True)
                    torch.testing.assert_close(actual, expected, equal_nan=True)
                except (AssertionError, RuntimeError, IndexError) as error:
                    if "single memory location" not in str(error):
                        faults.append(f"{str(error)[:120]!r}\n    output, input and placement {case} in {call}")
    assert not faults, "\n".join(faults[:3])
