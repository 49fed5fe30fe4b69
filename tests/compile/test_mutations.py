"""A mutation reads its source before it writes, wherever the two overlap."""

import pytest
import torch

from tests.compile.compare import check


@torch.library.custom_op("torch_vk_tests::add_rolled", mutates_args=["x"])
def add_rolled(x: torch.Tensor, y: torch.Tensor) -> None:
    x.add_(1)
    x.add_(y.roll(1, 0))


def shift(x, y, ids):
    x[1:] = x[:-1].clone()
    y[:, 3:] += y[:, :-3].clone()


def transpose(x, y, ids):
    x.copy_(x.t().clone())
    y.copy_((y * 2).t())


def lines(x, y, ids):
    x[-1] = x[:, 0].flip(0)
    x[:, 0] = x[-1].clone()
    y.diagonal(1).copy_(y.diagonal(1)[-1:].clone() + y[0, 1:])


def scatter(x, y, ids):
    x[ids] = x.clone()
    y[ids] = (y + 1).t()


def scatter_by_itself(x, y, ids):
    ids[ids.clone()] = torch.arange(len(ids), device=ids.device)
    x.scatter_(0, ids[:, None].expand_as(x), x.clone())
    y.index_copy_(1, ids, y.clone())


def shift_after_a_change(x, y, ids):
    x.diagonal().add_(1)
    x.mul_(2)
    x[:, 2:].add_(x[:, :-2].clone())
    return x + 1


def swap(x, y, ids):
    old = x.clone()
    x.copy_(y.t())
    y.copy_(old)


def move_then_change(x, y, ids):
    old = x.clone()
    x[1:] = 0
    y.copy_(old)


def snapshot(x, y, ids):
    x[ids[:9]] = 1.0
    first = x.clone()
    x[1:] = 2.0
    y.copy_(first)
    add_rolled(x, y)
    second = x.clone()
    x.mul_(3)
    return first, second


def scatter_before_storing(x, y, ids):
    total = x + y
    total[ids] = total.clone()
    return total


def lists(x, y, ids):
    torch._foreach_add_([x, y], [y * 2, x.t().clone()])


def intermediate(x, y, ids):
    product = x.sign() @ y.sign()
    product[1:] = product[:-1].clone()
    return product.sign() @ y.sign()


def custom_operator(x, y, ids):
    add_rolled(x, x.clone())


CASES = [
    shift,
    transpose,
    lines,
    scatter,
    scatter_by_itself,
    shift_after_a_change,
    snapshot,
    scatter_before_storing,
    swap,
    move_then_change,
    lists,
    intermediate,
    custom_operator,
]


@pytest.mark.parametrize("function", CASES, ids=lambda function: function.__name__)
def test_a_source_that_overlaps_its_target(function):
    def returning(*inputs):
        result = function(*inputs)
        return () if result is None else result

    check(returning, torch.randn(130, 130), torch.randn(130, 130), torch.randperm(130))


def test_a_clone_of_a_changed_input_has_its_own_memory():
    def function(x):
        x[1:] = 2.0
        return x.clone()

    x = torch.zeros(4, 8, device="vk")
    result = torch.compile(function)(x)
    x.zero_()
    assert result.sum(1).tolist() == [0, 16, 16, 16]


def test_an_update_at_the_same_positions_needs_no_copy():
    def function(x, cache, ids):
        x.mul_(2).add_(1)
        cache[ids] = x[:2].sin()
        return ()

    assert check(function, torch.randn(40, 64), torch.randn(9, 64), torch.tensor([4, 1]))["dispatches"] == 2


def test_inputs_that_overlap_only_in_a_later_call():
    def function(target, source):
        target.copy_(source * 2)
        return source + 1

    compiled = torch.compile(function)
    for offset in (None, 1, 3, 200):
        results = []
        for device, call in (("vk", compiled), ("cpu", function)):
            whole = torch.arange(400.0 * 130, device=device).view(400, 130)
            target = whole[offset : offset + 130] if offset else torch.zeros(130, 130, device=device)
            results.append([call(target, whole[:130]), whole, target])
        torch.testing.assert_close(*results, check_device=False)
