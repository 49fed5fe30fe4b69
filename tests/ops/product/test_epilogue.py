"""What products and convolutions do to their sums before they store them."""

import gc

import pytest
import torch

from tests.support import assert_close, assert_matches_cpu, counting, matmul_precision, noise, to_device

F16, BF16, F32 = torch.float16, torch.bfloat16, torch.float32
NCHW, NHWC = torch.contiguous_format, torch.channels_last

# Applied twice, or to a part of a sum, or with an operand out of place, this gives another answer.
GENERATED = """
#include "lib/math.glsl"
float blend(float x, float residual, int keep, float gain) {
  return keep != 0 ? maximum(x, 0.0) * gain + residual : -x;
}
"""


def generated():
    return torch.classes.torch_vk.Epilogue(
        "blend(x + shift, residual, keep, gain)", ["residual", "keep", "gain"], ["shift"], GENERATED
    )


def assert_blends(launch, sums, out, keep_shape, gain_shape, residual=None):
    """`launch(epilogue, out, operands, scalars)` must store the blend of `sums`, which are the CPU's."""
    residual = torch.empty_like(out, dtype=BF16).normal_() if residual is None else residual
    keep, gain = noise(*keep_shape, dtype=torch.bool), noise(*gain_shape)
    expected = torch.where(keep, (sums + 0.5).relu() * gain + residual, -(sums + 0.5)).to(out.dtype)
    out = to_device(out)
    launch(generated(), out, [to_device(t) for t in (residual, keep, gain)], [0.5])
    assert_close(out, expected, sums=True)


def assert_product_blends(a, b, out, keep_shape, gain_shape, residual=None):
    def launch(epilogue, out, *rest):
        epilogue.matmul(out, to_device(a), to_device(b), *rest)

    assert_blends(launch, a.float() @ b.float(), out, keep_shape, gain_shape, residual)


@pytest.mark.parametrize("gelu", [False, True], ids=["relu", "gelu"])
@pytest.mark.parametrize("dtype", [F32, F16], ids=str)
def test_an_activation_takes_no_dispatch_of_its_own(dtype, gelu):
    bias, a, b = noise(48, dtype=dtype), noise(40, 24, dtype=dtype), noise(24, 48, dtype=dtype)
    a[0, 0] = torch.nan
    assert_matches_cpu(torch._addmm_activation, bias, a, b, alpha=0.5, beta=2, use_gelu=gelu, sums=True)
    operands = [t.vk() for t in (bias, a, b)]
    with counting() as counts:
        torch._addmm_activation(*operands, use_gelu=gelu)
    assert counts["dispatches"] == 1


@pytest.mark.parametrize(("m", "n", "k"), [(1, 70, 64), (70, 2, 64), (9, 13, 9000), (5, 7, 0)])
def test_an_activation_follows_skinny_split_and_empty_sums(m, n, k):
    assert_matches_cpu(torch._addmm_activation, noise(m, 1), noise(m, k), noise(n, k).t(), sums=True)


def test_an_activation_leaves_a_term_whose_factor_is_zero_unread():
    nans, x = torch.full((5, 5), torch.nan), noise(5, 5)
    assert_matches_cpu(torch._addmm_activation, nans, x, x, beta=0, sums=True)
    assert_matches_cpu(torch._addmm_activation, x, nans, nans, alpha=0)


def test_integers_wrap_before_the_activation():
    a, b, bias = (noise(*shape, dtype=torch.int8) * 5 for shape in [(6, 7), (7, 5), (5,)])
    assert_matches_cpu(torch._addmm_activation, bias, a, b)


@pytest.mark.parametrize(("dtype", "gelu"), [(torch.int32, True), (torch.complex64, False)], ids=str)
def test_an_activation_refuses_the_dtypes_that_the_cpu_refuses(dtype, gelu):
    x = torch.ones(2, 2, dtype=dtype, device="vk")
    with pytest.raises(NotImplementedError, match="not implemented for"):
        torch._addmm_activation(x, x, x, use_gelu=gelu)


def test_an_activation_follows_a_product_at_lowered_precision():
    bias, a, b = (noise(*shape, dtype=torch.int8).float() for shape in [(256,), (256, 256), (256, 256)])
    expected = torch._addmm_activation(bias, a, b)
    with matmul_precision("high"):
        assert_close(torch._addmm_activation(bias.vk(), a.vk(), b.vk()), expected, exact=True)


@pytest.mark.parametrize(("dtype", "result"), [(F32, F16), (F16, F32)], ids=str)
@pytest.mark.parametrize("transposed", [False, True])
def test_generated_code_reads_operands_of_any_dtype_and_shape(dtype, result, transposed):
    out = torch.empty(2, 40, 24, dtype=result).mT if transposed else torch.empty(2, 24, 40, dtype=result)
    assert_product_blends(noise(2, 24, 32, dtype=dtype), noise(2, 32, 40, dtype=dtype), out, (2, 24, 1), (40,))


def test_generated_code_reads_operands_that_are_not_aligned():
    for residual in noise(961, dtype=BF16)[1:].view(24, 40), noise(24, 41, dtype=BF16)[:, :40]:
        assert_product_blends(noise(24, 32), noise(32, 40), torch.empty(24, 40), (24, 40), (), residual)


def test_generated_code_follows_a_split_sum():
    assert_product_blends(noise(9, 9000), noise(9000, 13), torch.empty(9, 13), (9, 1), (13,))


@pytest.mark.parametrize("layout", [NCHW, NHWC], ids=str)
@pytest.mark.parametrize(
    ("groups", "transposed", "size"),
    [(2, False, (3, 8)), (1, False, (4, 6)), (1, True, (3, 4)), (8, False, (3, 5)), (8, True, (3, 5))],
    ids=["groups", "vectors cross rows", "transposed", "depthwise", "transposed depthwise"],
)
def test_generated_code_follows_a_convolution(layout, groups, transposed, size):
    x, weight = noise(2, 8, *size).contiguous(memory_format=layout), noise(8, 8 // groups, 3, 3)
    options = ([2, 3] if transposed else [1, 1], [1, 1], [1, 1], transposed)

    def launch(epilogue, out, *rest):
        epilogue.convolution(out, to_device(x), weight.vk(), *options, groups, *rest)

    sums = torch.convolution(x, weight, None, *options, [0, 0], groups)
    out = torch.empty_like(sums, dtype=F16, memory_format=layout)
    assert_blends(launch, sums, out, (2, 1, 1, sums.size(3)), (8, 1, 1))


def test_generated_code_outlives_its_owner_in_a_graph():
    a, out, graph = noise(8, 8).vk(), torch.empty(8, 8, device="vk"), torch.vk.Graph()
    with torch.vk.graph(graph):
        torch.classes.torch_vk.Epilogue("x + 1", [], [], "").matmul(out, a, a, [], [])
    gc.collect()
    graph.replay()
    assert_close(out, a.cpu() @ a.cpu() + 1, sums=True)


def test_generated_code_refuses_tensors_that_do_not_fit():
    epilogue = torch.classes.torch_vk.Epilogue("x + y", ["y"], [], "")
    x, image = torch.ones(4, 4, device="vk"), torch.ones(1, 4, 2, 2, device="vk")
    with pytest.raises(RuntimeError, match=r"\[3\] cannot be broadcast"):
        epilogue.matmul(x.clone(), x, x, [x[0, :3]], [])
    with pytest.raises(RuntimeError, match="expected 1 tensors and 0 scalars"):
        epilogue.matmul(x.clone(), x, x, [], [])
    with pytest.raises(RuntimeError, match="do not multiply"):
        epilogue.matmul(x.clone(), x, x[:3], [x], [])
    with pytest.raises(RuntimeError, match="do not convolve"):
        epilogue.convolution(image.clone(), image, image, [1, 1], [0, 0], [1, 1], False, 1, [image], [])
    image = image.cfloat()
    with pytest.raises(NotImplementedError, match="ComplexFloat"):
        epilogue.convolution(image.clone(), image, image, [1, 1], [0, 0], [1, 1], False, 1, [image], [])
