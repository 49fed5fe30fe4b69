"""Random calls whose operands are all views of one buffer. The standard is the CPU, on copies of the inputs."""

import dataclasses
import math
import random
from collections.abc import Callable

import pytest
import torch
import torch.nn.functional as F

from tests.support import assert_close

N = 96  # A matrix then spans several groups, so that even a driver that runs them in order shows a race.
MATRIX, VECTOR, NUMBER = (N, N), (N,), ()
CALLS = 6
aten = torch.ops.aten


@dataclasses.dataclass
class Step:
    """`call` takes the output and then the inputs. Each is a shape, or a shape and a dtype other than float32."""

    call: Callable
    operands: tuple

    def __init__(self, call, *operands):
        self.call, self.operands = call, operands


def indices(*shape):
    return (shape, torch.int32)


def mask(*shape):
    return (shape, torch.bool)


def order(like):
    return torch.arange(N - 1, -1, -1, device=like.device)


STEPS = {
    "copy_": Step(torch.Tensor.copy_, MATRIX, MATRIX),
    "copy_ of a row": Step(torch.Tensor.copy_, MATRIX, VECTOR),
    "copy_ that widens": Step(torch.Tensor.copy_, MATRIX, (MATRIX, torch.int16)),
    "copy_ that narrows": Step(torch.Tensor.copy_, (MATRIX, torch.int16), indices(N, N)),
    "fill_": Step(torch.Tensor.fill_, MATRIX, NUMBER),
    "add_": Step(torch.Tensor.add_, MATRIX, MATRIX),
    "sub_ of a row": Step(torch.Tensor.sub_, MATRIX, VECTOR),
    "sub_ of a column": Step(torch.Tensor.sub_, MATRIX, (N, 1)),
    "mul_ by a number": Step(torch.Tensor.mul_, MATRIX, NUMBER),
    "addcmul": Step(lambda out, a, b, c: torch.addcmul(a, b, c, out=out), MATRIX, MATRIX, MATRIX, VECTOR),
    "gt": Step(lambda out, a, b: torch.gt(a, b, out=out), mask(N, N), MATRIX, MATRIX),
    "where": Step(lambda out, c, a, b: torch.where(c, a, b, out=out), MATRIX, mask(N, N), MATRIX, MATRIX),
    "masked_fill_": Step(torch.Tensor.masked_fill_, MATRIX, mask(N, N), NUMBER),
    "masked_scatter_": Step(torch.Tensor.masked_scatter_, MATRIX, mask(N, N), MATRIX),
    "mm": Step(lambda out, a, b: torch.mm(a, b, out=out), MATRIX, MATRIX, MATRIX),
    "addmm": Step(lambda out, c, a, b: torch.addmm(c, a, b, out=out), MATRIX, VECTOR, (N, 9), (9, N)),
    "addmm of a matrix": Step(lambda out, c, a, b: torch.addmm(c, a, b, out=out), MATRIX, MATRIX, (N, 9), (9, N)),
    "addmm_": Step(torch.Tensor.addmm_, MATRIX, MATRIX, MATRIX),
    "addr_": Step(torch.Tensor.addr_, MATRIX, VECTOR, VECTOR),
    "linear": Step(lambda out, x, w, b: aten.linear.out(x, w, b, out=out), MATRIX, (N, 9), (N, 9), VECTOR),
    "sum": Step(lambda out, a: torch.sum(a, 1, out=out), (N * 16,), (N * 16, 6)),
    "nansum": Step(lambda out, a: torch.nansum(a, 1, out=out), (N * 16,), (N * 16, 6)),
    "cumsum": Step(lambda out, a: torch.cumsum(a, 1, out=out), MATRIX, MATRIX),
    "softmax": Step(lambda out, a: aten._softmax.out(a, 1, False, out=out), MATRIX, MATRIX),
    "sort": Step(lambda out, a: torch.sort(a, out=(out, a.new_empty(0, dtype=torch.long))), MATRIX, MATRIX),
    "tril": Step(lambda out, a: torch.tril(a, out=out), MATRIX, MATRIX),
    "cat": Step(lambda out, a, b: torch.cat([a, b], 1, out=out), MATRIX, (N, N // 2), (N, N // 2)),
    "stack": Step(lambda out, a, b: torch.stack([a, b], out=out), (2, N * N // 2), (N * N // 2,), (N * N // 2,)),
    "index": Step(lambda out, a: aten.index.Tensor_out(a, [order(a)], out=out), MATRIX, MATRIX),
    "index_select": Step(lambda out, a, i: torch.index_select(a, 0, i, out=out), MATRIX, MATRIX, indices(N)),
    "gather": Step(lambda out, a, i: torch.gather(a, 0, i, out=out), MATRIX, MATRIX, indices(N, N)),
    "scatter_add_": Step(lambda out, i, a: out.scatter_add_(0, i, a), MATRIX, indices(N, N), MATRIX),
    "index_copy_": Step(lambda out, a: out.index_copy_(0, order(a), a), MATRIX, MATRIX),
    "index_add_": Step(lambda out, i, a: out.index_add_(0, i, a), MATRIX, indices(N), MATRIX),
    "index_put_": Step(lambda out, a: out.index_put_((order(a),), a), MATRIX, MATRIX),
    "index_put_ that sums": Step(lambda out, i, a: out.index_put_((i,), a, True), MATRIX, indices(N), MATRIX),
    "avg_pool2d": Step(lambda out, a: F.avg_pool2d(a, 3, 1, 1, out=out), (1, N, N), (1, N, N)),
    "_foreach_add_": Step(lambda out, a: torch._foreach_add_([out], [a]), MATRIX, MATRIX),
}


def random_view(choose, operand):
    """The dtype, sizes, strides and offset of a view: dense or with gaps, with its dimensions in any order."""
    shape, dtype = operand if operand and isinstance(operand[0], tuple) else (operand, torch.float32)
    strides, stride = [0] * len(shape), choose.choice([1, 1, 2])
    for dim in choose.sample(range(len(shape)), len(shape)):
        strides[dim] = stride
        stride = stride * shape[dim] + choose.choice([0, 0, 4])
    return dtype, shape, strides, choose.choice([0, 0, 1, 2, N, N * N // 2, N * N]) * 4 // dtype.itemsize


def views_of(buffer, layouts):
    return [buffer.view(dtype).as_strided(*layout) for dtype, *layout in layouts]


def random_buffer(layouts):
    """Small whole numbers, whose sums are exact. Where inputs of other dtypes lie, words that suit them all."""
    buffer = torch.randint(-4, 5, (8 * N * N,)).float()
    for view in views_of(buffer, layouts[1:]):
        if view.dtype != torch.float32:
            first, last = (
                view.storage_offset(),
                sum((n - 1) * s for n, s in zip(view.shape, view.stride(), strict=True)),
            )
            words = buffer.view(torch.int32)[
                first * view.itemsize // 4 : math.ceil((first + last + 1) * view.itemsize / 4)
            ]
            words.random_(2)  # As indices they are in range, and as floats they are as good as zero.
    return buffer


@pytest.mark.parametrize("name", STEPS)
def test_inputs_are_read_first_or_the_cpu_refuses_too(name, request):
    step, choose = STEPS[name], random.Random(f"{name} {request.config.getoption('--seed')}")
    for _ in range(CALLS * (10 if request.config.getoption("--full") else 1)):
        layouts = [random_view(choose, operand) for operand in step.operands]
        buffer = random_buffer(layouts)
        actual = buffer.to("vk")
        try:
            step.call(*views_of(actual, layouts))
        except RuntimeError:
            with pytest.raises(RuntimeError, match="single memory location"):
                step.call(*views_of(buffer, layouts))
            continue
        out, *inputs = views_of(buffer, layouts)
        # Some of the CPU's kernels ignore the strides of their output.
        result = out.clone(memory_format=torch.contiguous_format)
        step.call(result, *inputs)
        out.copy_(result)
        if out.dtype == torch.float32:
            assert_close(actual, buffer)
        else:
            assert_close(actual.view(torch.int32), buffer.view(torch.int32))
