"""The products of a mixture of experts."""

import pytest
import torch

from tests.support import assert_close, assert_matches_cpu, counting, noise, to_device

ENDS = [0, 70, 70, 71, 90, 96]


def offsets(ends):
    return torch.tensor(ends, dtype=torch.int32)


def by_groups(a, b, ends):
    groups = list(zip([0, *ends], ends, strict=False))
    if a.dim() == b.dim():
        return torch.stack([a[:, first:end] @ b[first:end] for first, end in groups])
    if a.dim() == 3:
        return by_groups(b.mT, a.mT, ends).mT
    products = [a[first:end] @ matrix for (first, end), matrix in zip(groups, b, strict=True)]
    return torch.cat([*products, a.new_zeros(len(a) - ends[-1], b.size(2))])


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16], ids=str)
def test_experts_and_their_gradients_match_the_cpu(dtype):
    def step(tokens, experts, ends, gradient):
        tokens, experts = tokens.detach().requires_grad_(), experts.detach().requires_grad_()
        out = torch._grouped_mm(tokens, experts.mT, ends)
        return out.detach(), *torch.autograd.grad(out, (tokens, experts), gradient)

    operands = noise(96, 48, dtype=dtype), noise(6, 40, 48, dtype=dtype), offsets(ENDS), noise(96, 40, dtype=dtype)
    assert_matches_cpu(step, *operands, sums=True)


@pytest.mark.parametrize(
    ("a", "b"), [((99, 13), (6, 13, 7)), ((6, 8, 16), (16, 100)), ((8, 96), (96, 16)), ((2, 96), (96, 3))]
)
def test_each_dimension_may_be_cut(a, b):
    a, b = noise(*a), noise(*b)
    assert_close(torch._grouped_mm(a.vk(), b.vk(), offsets(ENDS).vk()), by_groups(a, b, ENDS), sums=True)


def test_random_groups():
    for groups, rows in (1, 40), (7, 3), (64, 8), (33, 300):
        ends = torch.randint(rows + 1, (groups,)).sort().values.tolist()
        a, b = noise(rows, 16), noise(groups, 8, 16).mT
        assert_close(torch._grouped_mm(a.vk(), to_device(b), offsets(ends).vk()), by_groups(a, b, ends), sums=True)


def test_batches_need_no_offsets():
    assert_matches_cpu(torch._grouped_mm, noise(3, 8, 16), noise(3, 16, 8), sums=True)


def test_one_dispatch_that_a_graph_replays_with_new_offsets():
    a, b, ends = noise(96, 16), noise(6, 8, 16).mT, offsets(ENDS).vk()
    operands = a.vk(), to_device(b), ends
    torch._grouped_mm(*operands)
    with counting() as counts:
        torch._grouped_mm(*operands)
    assert counts["dispatches"] == 1
    graph = torch.vk.Graph()
    with torch.vk.graph(graph):
        out = torch._grouped_mm(*operands)
    others = [5, 6, 40, 41, 41, 96]
    ends.copy_(offsets(others))
    graph.replay()
    assert_close(out, by_groups(a, b, others), sums=True)


def test_compiled():
    a, b = noise(96, 16, dtype=torch.bfloat16), noise(6, 16, 8, dtype=torch.bfloat16)
    actual = torch.compile(torch._grouped_mm, fullgraph=True)(a.vk(), b.vk(), offsets(ENDS).vk())
    assert_close(actual, by_groups(a.float(), b.float(), ENDS).bfloat16(), sums=True)


@pytest.mark.parametrize("ends", [[-1, 8], [6, 5], [4, 9], [1 << 30, 8]])
def test_bad_offsets_raise(ends):
    with pytest.raises(RuntimeError, match="offsets must not fall"):
        torch._grouped_mm(noise(8, 16).vk(), noise(2, 8, 16).vk().mT, offsets(ends).vk()).cpu()


@pytest.mark.parametrize(
    ("b", "ends", "message"),
    [((2, 16, 8), None, "expected offsets"), ((2, 16, 8), [8], r"shape \[2\]"), ((2, 8, 8), [4, 8], "cannot be")],
)
def test_malformed_operands_are_named(b, ends, message):
    with pytest.raises(RuntimeError, match=message):
        torch._grouped_mm(noise(8, 16).vk(), noise(*b).vk(), ends and offsets(ends).vk())
