"""What test_emulation.py runs under plugin.py: every family of kernels that uses subgroups or matrices."""

import itertools

import pytest
import torch
import torch.nn.functional as F

from tests.ops.attention.tilings import cases, check_tilings
from tests.ops.convolution import test_convolution
from tests.support import assert_matches_cpu, matmul_precision, noise
from tests.support.devices import NO_MATRIX, imitating
from tests.support.shares import share
from tests.support.tilings import candidate

HALF = torch.float16


def pytest_generate_tests(metafunc):
    if "attention" in metafunc.fixturenames:
        halves = [case for case in cases([HALF]) if case.head_size % 8 == 0]
        metafunc.parametrize("attention", share(metafunc.config, halves, 1), ids=str)


def test_attention(attention, pytestconfig):
    check_tilings(attention, pytestconfig)


def test_attention_accepts_the_layout(emulated):
    """On matrices the weights are rounded to float16, so these two unequal ones become equal."""
    query, key, value = (torch.zeros(1, 1, length, 16, dtype=HALF) for length in (16, 2, 2))
    query[..., 0], key[0, 0, 1, 0], value[0, 0, 0], value[0, 0, 1] = 1, -(2**-13), 1024, -1024
    with imitating(None, float16_dot=False), candidate(0):
        result = F.scaled_dot_product_attention(query.to("vk"), key.to("vk"), value.to("vk"), scale=1).cpu()
    assert result.eq(0).all() == (emulated["float16_matrix"] != NO_MATRIX)


@pytest.mark.parametrize("dtype", [HALF, torch.bfloat16, torch.float32], ids=str)
def test_products(dtype, pytestconfig):
    a, b = noise(136, 200, dtype=dtype), noise(200, 152, dtype=dtype)
    layouts = [(a, b), (a.mT.contiguous().mT, b.mT.contiguous().mT)]
    with candidate(0) as offered:
        torch.mm(a.to("vk"), b.to("vk"))
    for index, operands in share(pytestconfig, [(i, pair) for i in range(max(offered[0], 1)) for pair in layouts], 1):
        with candidate(index):
            assert_matches_cpu(torch.mm, *operands, sums=True)


def test_float32_in_two_parts(emulated, pytestconfig):
    if emulated["bfloat16_matrix"] == NO_MATRIX:
        pytest.skip("this GPU keeps float32 whole")
    a, b = noise(136, 200), noise(200, 152)
    a[0, 0], b[0, 0], a[1, 1], b[1, 1], b[2, 2] = torch.inf, -torch.inf, -torch.inf, 0, torch.nan
    exact = a.double() @ b.double()
    layouts = [(a, b), (a.mT.contiguous().mT, b.mT.contiguous().mT)]
    with matmul_precision("high"):
        with candidate(0) as offered:
            torch.mm(a.vk(), b.vk())
        for index, (left, right) in share(pytestconfig, list(itertools.product(range(offered[0]), layouts)), 2):
            with candidate(index):
                ours = torch.mm(left.vk(), right.vk()).cpu().double()
            torch.testing.assert_close(ours[:2], exact[:2], equal_nan=True)
            torch.testing.assert_close(ours[:, :3:2], exact[:, :3:2], equal_nan=True)
            assert 1e-6 < (ours - exact)[2:, 3:].norm() / exact[2:, 3:].norm() < 1e-5


@pytest.mark.parametrize("precision", ["high", "medium"])
def test_lowered_convolutions(precision, emulated):
    if emulated["bfloat16_matrix"] == NO_MATRIX:
        pytest.skip("this GPU keeps float32 whole")
    test_convolution.test_float32_precision_is_what_the_user_allows(precision, torch.contiguous_format, 30, 3)


def leaf(*shape, dtype=torch.float32):
    return noise(*shape, dtype=dtype).requires_grad_()


CALLS = {
    "product with a vector": lambda: (F.linear, noise(1, 520, dtype=HALF), noise(70, 520, dtype=HALF)),
    "convolution": lambda: (F.conv2d, noise(2, 16, 12, 12, dtype=HALF), noise(40, 16, 3, 3, dtype=HALF)),
    "sum of rows": lambda: (torch.sum, noise(7, 1500), 1),
    "sum of columns": lambda: (torch.sum, noise(1500, 7), 0),
    "maximum": lambda: (torch.max, noise(9, 300), 1),
    "variance": lambda: (torch.var, noise(5, 3000), 1),
    "softmax": lambda: (torch.softmax, leaf(9, 700), 1),
    "layer norm": lambda: (F.layer_norm, leaf(9, 100), (100,), leaf(100), leaf(100)),
    "batch norm": lambda: (F.batch_norm, leaf(6, 5, 90), None, None, leaf(5), leaf(5), True),
    "running sum": lambda: (torch.cumsum, noise(3, 5000), 1),
    "running maximum": lambda: (torch.cummax, noise(300, 70), 1),
    "merge sort": lambda: (lambda x: x.sort(stable=True), noise(2, 700)),
    "radix sort": lambda: (lambda x: x.sort(stable=True), torch.randint(256, (1 << 17,), dtype=torch.uint8)),
}


@pytest.mark.parametrize("call", CALLS)
def test_a_kernel_matches_the_cpu(call):
    assert_matches_cpu(*CALLS[call](), sums=True)
