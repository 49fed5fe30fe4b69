"""A short tour through every shader file, at sizes that span several subgroups and groups.

It is for trying another driver in a minute or two: `make test-drivers` names it, and the plain suite leaves it out.
"""

import pytest
import torch
import torch.nn.functional as F
from torch.nn.attention.flex_attention import create_block_mask, flex_attention
from torchvision import ops

from tests.support import assert_close, assert_matches_cpu, needs_dtype, noise
from tests.support.packed import FORMATS, random_weight

HALF, BFLOAT, COMPLEX = torch.float16, torch.bfloat16, torch.complex64


def leaf(*shape, dtype=torch.float32):
    return noise(*shape, dtype=dtype).requires_grad_()


def integers(*shape):
    return torch.randint(50, shape)


def fused_step(optimizer):
    def step(parameter, gradient):
        parameter.grad = gradient
        optimizer([parameter], lr=0.1, fused=True).step()
        return parameter

    return step


def unscale(gradient, found, scale):
    torch._amp_foreach_non_finite_check_and_unscale_([gradient], found, scale)
    return gradient, found


def lstm_cell(x, state, weight):
    return torch.lstm_cell(x, (state, state), weight, weight)


def boxes(count):
    corners = torch.rand(count, 2) * 12
    return torch.cat([corners, corners + torch.rand(count, 2) * 6], 1)


def well_conditioned(size):
    x = noise(size, size) / size
    return x @ x.mT + torch.eye(size)


def attention(queries, keys, depth, dtype, requires_grad=True):
    shapes = [(1, 2, length, depth) for length in (queries, keys, keys)]
    return F.scaled_dot_product_attention, *(noise(*s, dtype=dtype).requires_grad_(requires_grad) for s in shapes)


def sampled_product(pattern, x):
    return torch.sparse.sampled_addmm(pattern.to_sparse_csr(), x, x.mT).values()


def jagged_attention(tokens, offsets):
    heads = torch.nested.nested_tensor_from_jagged(tokens, offsets).transpose(1, 2)
    return F.scaled_dot_product_attention(heads, heads, heads).transpose(1, 2).values()


# Each gives a function and its arguments.
STOPS = {
    "elementwise": lambda: (lambda a, b: F.gelu(a * b), leaf(33, 70), leaf(70)),
    "halves": lambda: (lambda a, b: a + b.to(a.dtype), noise(1000, dtype=HALF), noise(1000).round().to(BFLOAT)),
    "bytes": lambda: (lambda a, b: (a // 3 + b, a > b), noise(1001, dtype=torch.int8), noise(1001, dtype=torch.int8)),
    "int64": lambda: (lambda a: a * (2**40 + 1) % 1000003, integers(999) - 25),
    "float64": lambda: (lambda a: a.sin().sum(), noise(999, dtype=torch.float64)),
    "complex": lambda: (torch.exp, noise(300, dtype=COMPLEX)),
    "special": lambda: (lambda a: (a.lgamma(), a.i0(), torch.special.bessel_j0(a), a.erf()), torch.rand(300) + 1),
    "normal": lambda: (torch.special.ndtri, torch.rand(300)),
    "polynomial": lambda: (torch.special.legendre_polynomial_p, torch.rand(300), 3),
    "next after": lambda: (torch.nextafter, noise(300), noise(300)),
    "transpose": lambda: (lambda a: a.mT.contiguous(), noise(3, 70, 130)),
    "flip and join": lambda: (lambda a, b: torch.cat([a.flip(1), b], 1), noise(9, 70), noise(9, 31)),
    "sum": lambda: (lambda a: (a.sum(), a.sum(0), a.sum(1)), noise(300, 700)),
    "moments and extrema": lambda: (lambda a: (a.var(1), a.std(1), a.argmax(1)), noise(5, 3000)),
    "scan": lambda: (lambda a: (a.cumsum(1), a.cumsum(0), a.view(-1).cumsum(0)), integers(70, 1500)),
    "softmax": lambda: (F.softmax, leaf(7, 1000), 1),
    "short softmax": lambda: (F.log_softmax, leaf(70, 10), 1),
    "layer norm": lambda: (F.layer_norm, leaf(40, 768), (768,), leaf(768), leaf(768)),
    "group norm": lambda: (F.group_norm, leaf(3, 8, 17, 19), 2, leaf(8), leaf(8)),
    "sort": lambda: (lambda a: a.sort(stable=True), integers(2, 5000).float()),
    "radix sort": lambda: (lambda a: a.sort(stable=True), integers(2, 2**17 + 5).short() * 99),
    "search": lambda: (torch.searchsorted, torch.arange(100.0), noise(300) * 50),
    "nonzero": lambda: (torch.nonzero, integers(100, 200) < 9),
    "embedding": lambda: (F.embedding, integers(700), leaf(50, 24)),
    "embedding bag": lambda: (F.embedding_bag, integers(9, 30), leaf(50, 24)),
    "histogram": lambda: (torch.bincount, integers(5000)),
    "assertion": lambda: (torch.repeat_interleave, integers(30)),
    "cross entropy": lambda: (F.nll_loss, leaf(3001, 50), integers(3001)),
    "margin loss": lambda: (F.multi_margin_loss, leaf(5, 300), integers(5)),
    "ctc loss": lambda: (lambda x, y: F.ctc_loss(x.log_softmax(2), y, [9], [3]), leaf(9, 1, 51), integers(1, 3) + 1),
    "product": lambda: (torch.mm, leaf(70, 130), leaf(130, 90)),
    "half product": lambda: (torch.mm, leaf(72, 136, dtype=HALF), leaf(136, 88, dtype=HALF)),
    "matrix and vector": lambda: (F.linear, noise(1, 1024), noise(70, 1024)),
    "int8 weights": lambda: (torch._weight_int8pack_mm, noise(9, 96), integers(40, 96).char(), noise(40)),
    "experts": lambda: (torch._grouped_mm, noise(50, 16), noise(2, 16, 24), torch.tensor([37, 50]).int()),
    "convolution": lambda: (F.conv2d, leaf(2, 8, 13, 11), leaf(12, 8, 3, 3)),
    "winograd": lambda: (F.conv2d, leaf(2, 32, 18, 18), leaf(32, 32, 3, 3)),
    "depthwise": lambda: (F.conv2d, leaf(2, 8, 13, 11), leaf(8, 1, 3, 3), None, 1, 1, 1, 8),
    "attention": lambda: attention(70, 90, 16, torch.float32),
    "half attention": lambda: attention(70, 90, 16, HALF),
    "masked attention": lambda: (*attention(256, 256, 8, torch.float32, False), torch.ones(256, 256).tril().bool()),
    "decoding": lambda: attention(1, 1500, 64, torch.float32, requires_grad=False),
    "max pool": lambda: (F.max_pool2d, leaf(2, 3, 17, 19), 3, 2),
    "fractional pool": lambda: (torch._C._nn.fractional_max_pool2d, noise(1, 2, 9, 9), 2, 5, torch.rand(1, 2, 2)),
    "resample": lambda: (F.interpolate, leaf(2, 3, 17, 19), (30, 25), None, "bilinear"),
    "grid sample": lambda: (F.grid_sample, leaf(1, 2, 9, 9), leaf(1, 20, 20, 2), "bilinear", "zeros", False),
    "recurrent": lambda: (lstm_cell, leaf(5, 16), leaf(5, 16), leaf(64, 16)),
    "foreach": lambda: (lambda *xs: torch._foreach_norm(torch._foreach_mul(xs, 2.0)), noise(5), noise(40000)),
    "unscale": lambda: (unscale, noise(999), torch.zeros(1), torch.ones(1) / 2),
    "sgd": lambda: (fused_step(torch.optim.SGD), noise(999), noise(999)),
    "adam": lambda: (fused_step(torch.optim.Adam), noise(999), noise(999)),
    "adagrad": lambda: (fused_step(torch.optim.Adagrad), noise(999), noise(999)),
    "gamma gradient": lambda: (torch._standard_gamma_grad, torch.rand(300) + 1, torch.rand(300) + 0.1),
    "roi pool": lambda: (ops.roi_pool, noise(1, 3, 19, 21), F.pad(boxes(9), (1, 0)), 3),
    "atomic sums": lambda: (lambda i, x: x[:50].scatter_add(0, i, x), integers(1 << 18), integers(1 << 18).float()),
    "nms": lambda: (ops.nms, boxes(300), torch.randperm(300).float(), 0.5),
    "roi align": lambda: (ops.roi_align, leaf(1, 3, 19, 21), F.pad(boxes(9), (1, 0)), 3),
    "fft": lambda: (lambda a, b: (torch.fft.fft(a), torch.fft.rfft(b)), noise(3, 660, dtype=COMPLEX), noise(3, 131)),
    "cholesky": lambda: (torch.linalg.cholesky, well_conditioned(70)),
    "solve": lambda: (torch.linalg.solve, well_conditioned(70).flip(0), noise(70, 3)),
    "qr": lambda: (torch.linalg.qr, well_conditioned(70)[:, :9]),
    "eigenvalues": lambda: (lambda a: torch.linalg.eigh(a).eigenvalues, well_conditioned(20)),
    "sparse product": lambda: (lambda a, b: a.to_sparse_csr() @ b, noise(40, 300).relu(), noise(300, 9)),
    "sampled product": lambda: (sampled_product, noise(40, 40).relu(), noise(40, 70)),
    "jagged attention": lambda: (jagged_attention, leaf(90, 2, 16), torch.tensor([0, 20, 90])),
}


@pytest.mark.parametrize("name", STOPS)
def test_a_kernel_matches_the_cpu(name):
    function, *arguments = STOPS[name]()
    if name == "float64":
        needs_dtype(torch.float64)
    assert_matches_cpu(function, *arguments, sums=True)


def test_a_compiled_function_matches_the_cpu():
    def function(x):
        return (x * x.softmax(1)).sum(1) + (torch.rand_like(x[:, 0]) > 1)

    x = noise(7, 1000)
    torch.testing.assert_close(torch.compile(function)(x.vk()).cpu(), function(x))


def test_flex_attention_runs_its_functions():
    def attend(x, flex):
        mask = create_block_mask(lambda b, h, i, j: i >= j, 1, 1, 200, 200, x.device)
        return flex(x, x, x, lambda score, b, h, i, j: score - (i - j) / 9, mask)

    x = noise(1, 2, 200, 16)
    assert_close(attend(x.vk(), torch.compile(flex_attention)), attend(x, flex_attention), sums=True)


def test_int4_weights_are_decoded():
    pairs, x = integers(8, 32).byte() * 5, integers(9, 64).half()
    packed, scales = torch._convert_weight_to_int4pack(pairs.vk(), 2), torch.ones(2, 8, 2, dtype=HALF, device="vk")
    weight = torch.stack([pairs >> 4, pairs & 15], 2).flatten(1).float() - 7
    assert torch.equal(torch._weight_int4pack_mm(x.vk(), packed, 32, scales).cpu(), (x.float() @ weight.t()).half())


@pytest.mark.parametrize("name", FORMATS)
def test_a_packed_weight_is_unpacked(name):
    weight = random_weight(name, 9, 256)
    assert torch.equal(weight.vk().unpack(torch.float32).cpu(), weight.values)


@pytest.mark.parametrize(("name", "scales", "value"), [("int4_signed", (2, 4, 8), 4), ("int4_tiles", (1, 4, 8, 2), -4)])
def test_torchaos_int4_weights_are_decoded(name, scales, value):
    codes, x = torch.full((8, 64), 0x33, dtype=torch.uint8, device="vk"), integers(1, 128)
    product = torch.ops.torch_vk.packed_linear(x.half().vk(), codes, [*torch.ones(scales).half().vk()], name, None, 32)
    assert torch.equal(product.cpu(), (value * x.sum()).half().expand(1, 8))


@pytest.mark.parametrize("levels", [16, 256])
def test_codes_into_a_table_come_back(levels):
    table, codes = torch.linspace(-1, 1, levels), torch.arange(3000) % levels
    packed, absmax = torch.ops.torch_vk.quantize_blocks((3 * table[codes]).half().vk(), table.vk(), 512)
    values = torch.ops.torch_vk.dequantize_blocks(packed, absmax, table.vk(), 512, [3000], torch.float32)
    assert torch.equal(values.cpu(), 3 * table[codes])


def test_rows_are_rounded_to_int8():
    x = (torch.arange(5 * 255) % 255 - 127).view(5, 255)
    assert torch.equal(torch.ops.torch_vk.quantize_rows((x.half() / 4).vk(), 0.0)[0].cpu(), x.char())


def test_a_step_with_8_bit_state():
    parameter, gradient = torch.ones(2, 3000, dtype=BFLOAT, device="vk")
    states, absmax = torch.zeros(2, 3000, dtype=torch.uint8, device="vk"), torch.zeros(2, 12, device="vk")
    state = [*states], [*absmax], [torch.linspace(-1, 1, 256).vk()] * 2
    torch.ops.torch_vk.blockwise_step(
        "adam", parameter, gradient, *state, [0.5] * 2, [0.25] * 2, 1, 0, 1, 1, 0, 0, None
    )
    assert [x.cpu().unique().tolist() for x in (parameter, states, absmax)] == [[0.5], [255], [0.25]]


def test_a_users_shader_runs():
    x = torch.arange(300.0)
    source = "kernel void twice(Float32 x) { store(x, global_id().x, 2 * load(x, global_id().x)); }"
    doubled = x.vk()
    torch.vk.compile_shader(source).twice(doubled)
    assert torch.equal(doubled.cpu(), 2 * x)


def test_random_kernels_have_their_means():
    assert torch.rand(20000, device="vk").mean().item() == pytest.approx(0.5, abs=0.01)
    assert torch.poisson(torch.full((20000,), 20.0, device="vk")).mean().item() == pytest.approx(20, abs=0.15)


# Old lavapipe ends a thread's loops after 65,535 iterations, so these must spread their work.
LONG = {
    "sum": lambda x: x.view(-1, 2).sum(0),
    "scan": lambda x: x.view(-1, 2).cumsum(0),
    "softmax": lambda x: x.view(-1, 2).softmax(0).sum(0),
    "product": lambda x: x.view(8, -1)[:5] @ x.view(8, -1).mT,
    "scatter": lambda x: x[:2].index_add(0, torch.zeros_like(x, dtype=torch.long), x),
    "membership": lambda x: torch.isin(x[:2] + 1, torch.cat([x, x[:1] + 1])),
    "average": lambda x: F.adaptive_avg_pool1d(x[None], 2),
    "maximum": lambda x: F.adaptive_max_pool1d(x.cumsum(0)[None], 1),
}


@pytest.mark.parametrize("name", LONG)
def test_long_work_is_done_to_its_end(name):
    assert_matches_cpu(LONG[name], torch.ones(1 << 20), sums=True)


def test_a_step_that_follows_a_bad_index():
    weight = torch.ones(4, device="vk", requires_grad=True)
    weight.grad, optimizer = torch.ones_like(weight), torch.optim.SGD([weight], 0.5, fused=True)
    weight.grad[torch.tensor([9]).vk()]
    with pytest.raises(IndexError):  # noqa: PT012
        optimizer.step()
        torch.vk.synchronize()
    assert weight.tolist() == [1] * 4
