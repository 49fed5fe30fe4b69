"""Every weight format, through torch-vk's own operators."""

from dataclasses import replace

import pytest
import torch
import torch.nn.functional as F

from tests.support import assert_close, counting, noise
from tests.support.memory import settle
from tests.support.packed import FORMATS, random_weight

F16, BF16, F32 = torch.float16, torch.bfloat16, torch.float32
ONE_BYTE = ["int8", "float8_e4m3fn", "float8_e5m2"]


def assert_product(weight, x, transposed=False, bias=None, on_device=None):
    """Tiles hold the weight in the input's dtype, as the libraries do. Either that or the exact weight is right."""
    actual = (on_device or weight.vk()).linear(x.vk(), None if bias is None else bias.vk(), transposed)
    exact = not transposed and (x[..., 0].numel() <= 4 or weight.format in ONE_BYTE)
    values = (weight.values if exact else weight.values.to(x.dtype)).double()
    expected = x.double() @ (values if transposed else values.t()) + (0 if bias is None else bias.double())
    assert_close(actual, expected.to(x.dtype), sums=True)


@pytest.mark.parametrize("name", FORMATS)
def test_unpacking(name):
    weight = random_weight(name, 37, 512)
    assert_close(weight.vk().unpack(F32), weight.values, exact=True)


@pytest.mark.parametrize("name", ["float8_e4m3fn", "float8_e5m2"])
def test_every_8_bit_float(name):
    codes = torch.arange(256).byte().view(getattr(torch, name)).view(8, 32)
    actual = torch.ops.torch_vk.unpack_weight(codes.vk(), [torch.ones(1, device="vk")], name, BF16)
    assert_close(actual, codes.bfloat16(), exact=True)


@pytest.mark.share(12)
@pytest.mark.parametrize(("rows", "transposed"), [(1, False), (3, False), (21, False), (21, True)])
@pytest.mark.parametrize("name", FORMATS)
def test_products(name, rows, transposed, request):
    dtypes = [F32, F16, BF16]
    if not request.config.getoption("--full"):
        dtypes = [dtypes[(FORMATS.index(name) + rows + transposed) % 3]]
    weight = random_weight(name, 37, 768)
    for dtype in dtypes:
        x, bias = noise(rows, 37 if transposed else 768, dtype=dtype), noise(768 if transposed else 37, dtype=dtype)
        assert_product(weight, x, transposed, bias)


@pytest.mark.parametrize("name", ["int4", "q4_k"])
def test_long_rows(name):
    assert_product(random_weight(name, 40, 1 << 14), noise(1, 1 << 14))


@pytest.mark.parametrize("name", ["float8_e4m3fn", "double table4"])
def test_rows_that_end_within_a_run(name):
    weight = random_weight(name, 23, 42)
    on_device = weight.vk()
    on_device.codes = F.pad(weight.codes.view(torch.uint8), (0, 6), value=255).vk()[:, :-6]
    assert_close(on_device.unpack(F32), weight.values, exact=True)
    for x, transposed in (noise(2, 42), False), (noise(9, 42), False), (noise(9, 23), True):
        assert_product(weight, x, transposed, on_device=on_device)


@pytest.mark.parametrize("name", ["q4_0", "q6_k"])
def test_codes_off_their_alignment(name):
    weight = random_weight(name, 9, 256)
    shifted = replace(weight, codes=F.pad(weight.codes, (1, 2)).vk()[:, 1:-2])
    assert_product(weight, noise(1, 256), on_device=shifted)


def test_inputs_of_any_rank():
    weight = random_weight("q8_0", 16, 64)
    for x in noise(64), noise(1, 1, 64), noise(3, 2, 64), noise(3, 64, 2).mT, noise(2, 0, 64):
        assert_product(weight, x)


def test_gradients_never_expand_the_weight():
    weight = random_weight("double table4", 1024, 256)
    x, bias, on_device = noise(2, 3, 256).vk().requires_grad_(), noise(1024).vk().requires_grad_(), weight.vk()
    gradient = noise(2, 3, 1024)
    settle()
    on_device.linear(x, bias).backward(gradient.vk())
    assert torch.vk.max_memory_allocated() - torch.vk.memory_allocated() < weight.values.nbytes / 4
    assert_close(x.grad, (gradient.double() @ weight.values.double()).float(), sums=True)
    assert_close(bias.grad, gradient.sum((0, 1)), sums=True)


def test_a_token_takes_one_dispatch():
    weight, x, bias = random_weight("double table4", 64, 256).vk(), noise(1, 1, 256).vk(), noise(64).vk()
    weight.linear(x, bias)
    with counting() as counts:
        weight.linear(x, bias)
    assert counts["dispatches"] == 1


def test_autocast_lowers_the_input():
    weight, x = random_weight("q8_0", 16, 64).vk(), noise(1, 64).vk()
    with torch.autocast("vk", F16):
        actual = weight.linear(x)
    assert_close(actual, weight.linear(x.half()).cpu(), exact=True)


def test_compiled_with_its_gradient():
    weight, x = random_weight("q8_0", 16, 64), noise(6, 64).vk().requires_grad_()
    on_device = weight.vk()
    torch.compile(lambda x: on_device.linear(x).sum(), fullgraph=True, dynamic=True)(x).backward()
    assert_close(x.grad, weight.values.sum(0).expand(6, 64), sums=True)


def with_scale(weight, index, change):
    return replace(weight, scales=[change(scale) if i == index else scale for i, scale in enumerate(weight.scales)])


@pytest.mark.parametrize(
    ("name", "spoil", "message"),
    [
        ("q4_k", lambda w: replace(w, format="q3_k"), '"q3_k" is no weight format.*q4_k'),
        ("q4_k", lambda w: replace(w, codes=w.codes[:, 1:]), "codes has 143 bytes.* blocks of 144"),
        ("q4_k", lambda w: replace(w, codes=w.codes.flatten()), "codes to be a matrix of bytes"),
        ("q4_k", lambda w: replace(w, scales=[w.codes]), "takes 0 tensors of scales"),
        ("q8_0", lambda w: replace(w, codes=w.codes[:, 34:]), "input .* 224 columns"),
        ("int8", lambda w: with_scale(w, 0, lambda s: s[1:]), "the scales to hold 8 numbers"),
        ("int8", lambda w: with_scale(w, 0, lambda s: s.requires_grad_()), "no gradient"),
        ("int4", lambda w: replace(w, block_size=64), "do not fit groups of 64"),
        ("table4", lambda w: replace(w, block_size=48), "block size .* got 48"),
        ("table4", lambda w: with_scale(w, 0, lambda s: s[1:]), "table of codes to hold 16"),
        ("table4", lambda w: with_scale(w, 1, lambda s: s[1:]), "absmax to hold 32"),
        ("table4", lambda w: with_scale(w, 1, lambda s: s.cpu()), "same device"),
        ("double table4", lambda w: with_scale(w, 1, lambda s: s.int()), "absmax to hold 32 uint8"),
        ("double table4", lambda w: with_scale(w, 2, lambda s: s[1:]), "absmax's codes to hold 256"),
        ("double table4", lambda w: with_scale(w, 3, lambda s: s[1:]), "second absmax to hold 1"),
    ],
)
def test_a_malformed_weight_is_named(name, spoil, message):
    with pytest.raises((RuntimeError, ValueError), match=message):
        spoil(random_weight(name, 8, 256).vk()).linear(noise(1, 256).vk())
