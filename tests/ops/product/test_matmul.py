import itertools

import pytest
import torch
import torch.nn.functional as F

from tests.support import assert_matches_cpu, counting, matmul_precision, noise

F16, BF16, F32 = torch.float16, torch.bfloat16, torch.float32


def matrix(rows, columns, dtype, transposed=False):
    return noise(columns, rows, dtype=dtype).t() if transposed else noise(rows, columns, dtype=dtype)


def leaf(*shape, dtype=F32):
    return noise(*shape, dtype=dtype).requires_grad_()


@pytest.mark.parametrize("dtype", [F32, F16, BF16], ids=str)
@pytest.mark.parametrize(("a_transposed", "b_transposed"), list(itertools.product([False, True], repeat=2)))
def test_every_orientation_aligned_or_not(dtype, a_transposed, b_transposed):
    for m, n, k in (72, 40, 88), (37, 43, 61):
        a, b = matrix(m, k, dtype, a_transposed), matrix(k, n, dtype, b_transposed)
        assert_matches_cpu(torch.addmm, noise(n, dtype=dtype), a, b, sums=True)


@pytest.mark.parametrize("dtype", [F32, F16], ids=str)
@pytest.mark.parametrize(
    "shape",
    [(264, 392, 136), (1032, 24, 200), (24, 1032, 200), (520, 56, 264), (9, 600, 520), (301, 259, 131)],
    ids=str,
)
def test_large_and_skinny_tiles(dtype, shape):
    m, n, k = shape
    assert_matches_cpu(F.linear, noise(m, k, dtype=dtype), noise(n, k, dtype=dtype), noise(n, dtype=dtype), sums=True)


@pytest.mark.parametrize("dtype", [F32, BF16, torch.int64], ids=str)
@pytest.mark.parametrize("rows", [1, 3])
def test_few_rows(dtype, rows):
    for n, k in (301, 264), (5, 3), (2, 70001):
        x = noise(rows, k, dtype=dtype)
        assert_matches_cpu(F.linear, x, noise(n, k, dtype=dtype), noise(n, dtype=dtype), sums=True)
    assert_matches_cpu(torch.mm, matrix(rows, 1030, dtype, transposed=True), noise(1030, 1100, dtype=dtype), sums=True)


@pytest.mark.parametrize("dtype", [F32, F16, torch.complex64], ids=str)
def test_long_inner_dimension_is_split_and_repeats(dtype):
    a, b, addend = noise(2, 9, 70000, dtype=dtype), noise(2, 70000, 13, dtype=dtype), noise(9, 1, dtype=dtype)
    assert_matches_cpu(torch.baddbmm, addend, a, b, alpha=0.5, beta=-2, sums=True)
    a, b = a[0].to("vk"), b[0].to("vk")
    with counting() as counts:
        first = a @ b
    assert counts["dispatches"] == 2
    assert torch.equal(first.cpu(), (a @ b).cpu())


@pytest.mark.parametrize("dtype", [F32, F16], ids=str)
def test_what_lies_beside_a_slice_is_not_read(dtype):
    a, b = torch.full((40, 48), torch.nan, dtype=dtype), torch.full((48, 48), torch.nan, dtype=dtype)
    a[:35, :43], b[:43, :37] = noise(35, 43), noise(43, 37)
    assert_matches_cpu(lambda a, b: a[:35, :43] @ b[:43, :37], a, b, sums=True)
    assert_matches_cpu(lambda a: a[:1, :43] @ a[:35, :43].t(), a, sums=True)


def test_half_types_sum_in_float32():
    ones = torch.ones(32, 4104, dtype=F16)
    assert_matches_cpu(lambda x: x @ x.t(), ones, exact=True)


def test_bias_is_fused():
    x, weight, bias = (noise(*shape, dtype=F16).to("vk") for shape in [(2, 32, 64), (48, 64), (48,)])
    with counting() as counts:
        F.linear(x, weight, bias)
    assert counts["dispatches"] == 1


def test_backward_computes_only_the_gradients_asked_for():
    x, weight = noise(16, 32).to("vk"), leaf(8, 32).to("vk")
    y = F.linear(x, weight, noise(8).to("vk"))
    upstream = torch.ones_like(y)
    with counting() as counts:
        torch.autograd.grad(y, weight, upstream)
    assert counts["dispatches"] == 1


def test_zero_factor_leaves_its_term_unread():
    nans, ones = torch.full((5, 5), torch.nan), torch.ones(5, 5)
    assert_matches_cpu(torch.addmm, nans, ones, ones, beta=0)
    assert_matches_cpu(torch.addmm, ones, nans, nans, alpha=0)


def test_output_may_be_transposed_or_an_operand():
    a, b = noise(40, 40), noise(40, 40)
    assert_matches_cpu(lambda a, b: torch.mm(a, b, out=torch.empty_like(a).t()), a, b, sums=True)
    ours = a.to("vk")
    torch.mm(ours, b.to("vk"), out=ours)
    torch.testing.assert_close(ours.cpu(), a @ b)


@pytest.mark.parametrize("input_shape", [(7,), (600, 7), (2, 5, 7), (3, 1, 2, 1, 7), (1, 2, 3, 1, 2, 2, 7)], ids=str)
def test_linear_takes_any_rank_and_a_vector_weight(input_shape):
    assert_matches_cpu(F.linear, leaf(*input_shape), leaf(3, 7), leaf(3), sums=True)
    assert_matches_cpu(F.linear, leaf(*input_shape), leaf(7), sums=True)


@pytest.mark.parametrize("bias_shape", [(), (1,), (6, 1), (1, 4), (6, 4)], ids=str)
def test_linear_bias_broadcasts(bias_shape):
    assert_matches_cpu(F.linear, leaf(6, 5), leaf(4, 5), leaf(*bias_shape), sums=True)


@pytest.mark.parametrize(("rows", "inputs", "outputs"), [(6, 0, 3), (0, 4, 3), (6, 4, 0)])
def test_linear_with_an_empty_dimension(rows, inputs, outputs):
    assert_matches_cpu(F.linear, leaf(2, rows, inputs), leaf(outputs, inputs), leaf(outputs))
    assert_matches_cpu(F.linear, leaf(2, rows, inputs), leaf(outputs, inputs))


def test_linear_with_sliced_and_transposed_operands():
    def three_ways(x, pool, bias):
        return [F.linear(x, weight, bias[1::2]) for weight in (pool[1::3, 2:8], pool[4:9, 1:13:2], pool[7:13, 3:8].t())]

    assert_matches_cpu(three_ways, leaf(3, 6), leaf(15, 14), leaf(11), sums=True)


@pytest.mark.parametrize("conjugated", range(3))
def test_linear_honours_lazy_conjugates(conjugated):
    def linear(*operands):
        return F.linear(*(t.conj() if i == conjugated else t for i, t in enumerate(operands)))

    assert_matches_cpu(linear, *(leaf(*shape, dtype=torch.cfloat) for shape in [(2, 3, 5), (4, 5), (4,)]), sums=True)


@pytest.mark.parametrize("bias", [False, True])
@pytest.mark.parametrize(
    ("input_options", "weight_options", "weight_shape", "message"),
    [
        ({"device": "vk"}, {}, (4, 3), "vk:0.*cpu|cpu.*vk:0"),
        ({}, {"device": "vk"}, (4, 3), "vk:0.*cpu|cpu.*vk:0"),
        ({"device": "vk"}, {"device": "vk", "dtype": F16}, (4, 3), "Float and Half|Half and Float"),
        ({"device": "vk"}, {"device": "vk"}, (4, 5), "2x3 and 5x4"),
    ],
)
def test_linear_errors_name_both_sides(input_options, weight_options, weight_shape, message, bias):
    x, weight = torch.ones(2, 3, **input_options), torch.ones(weight_shape, **weight_options)
    with pytest.raises(RuntimeError, match=message):
        F.linear(x, weight, torch.ones(4, **weight_options) if bias else None)


def test_bias_of_the_wrong_shape_names_both_shapes():
    with pytest.raises(RuntimeError, match=r"\[5\].*\[2, 4\]"):
        F.linear(*(torch.ones(shape, device="vk") for shape in [(2, 3), (4, 3), (5,)]))


@pytest.mark.parametrize(("precision", "error"), [("highest", 1e-6), ("high", 1e-5), ("medium", 4e-3)])
def test_float32_precision_is_what_the_user_allows(precision, error):
    a, b, bias = noise(257, 259), noise(259, 264), noise(264)
    a[0, 0] = torch.inf
    exact = torch.addmm(bias.double(), a.double(), b.double())
    with matmul_precision(precision):
        ours = torch.addmm(bias.to("vk"), a.to("vk"), b.to("vk")).cpu().double()
    assert torch.equal(ours[0], exact[0])
    assert (ours - exact)[1:].norm() < error * exact[1:].norm()


def test_baddbmm_reads_a_factor_that_it_overwrites():
    a, b, addend = noise(2, 5, 5), noise(2, 5, 5), noise(5)
    ours = a.vk()
    torch.baddbmm(addend.vk(), ours, b.vk(), out=ours)
    torch.testing.assert_close(ours.cpu(), torch.baddbmm(addend, a, b))


@pytest.mark.parametrize("rows", [slice(None), slice(-1, None), slice(1, 3)], ids=str)
def test_a_batch_that_shares_its_right_operand(rows):
    assert_matches_cpu(lambda a, b: a[:, rows].bmm(b.expand(6, -1, -1)), leaf(6, 4, 24), leaf(24, 40), sums=True)
