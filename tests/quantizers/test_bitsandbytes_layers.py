import copy

import bitsandbytes as bnb
import bitsandbytes.functional as F
import pytest
import torch

from tests.quantizers.support import BFLOAT, FLOAT, HALF, keep_the_cpu_exact, output_and_gradient
from tests.support import assert_close, counting, noise
from tests.support.memory import allocating_less_than


def four_bits(inputs=128, outputs=40, dtype=FLOAT, kind="nf4", block_size=64, nested=True, storage=torch.uint8):
    """A layer that has been quantized on the CPU."""
    layer = bnb.nn.Linear4bit(inputs, outputs, True, dtype, nested, kind, storage).to(dtype)
    layer.weight = bnb.nn.Params4bit(
        noise(outputs, inputs, dtype=dtype) / 8, False, None, block_size, nested, kind, storage
    )
    return keep_the_cpu_exact(layer.to("cpu"))


def int8(inputs=128, outputs=40, dtype=FLOAT, threshold=6.0):
    layer = bnb.nn.Linear8bitLt(inputs, outputs, has_fp16_weights=False, threshold=threshold)
    layer.bias.data = layer.bias.data.to(dtype)
    return layer.to("cpu").eval()


def with_outliers(*shape, dtype):
    x = noise(*shape, dtype=dtype)
    x.view(-1)[[3, -9]] = torch.tensor([20.0, -7.0], dtype=dtype)
    return x


def assert_layer_matches_cpu(layer, x):
    twin = copy.deepcopy(layer).to("vk")
    with counting() as counts:
        actual = output_and_gradient(twin, x.vk())
    assert counts["fallbacks"] == 0
    for ours, theirs in zip(actual, output_and_gradient(layer, x), strict=True):
        assert_close(ours, theirs, sums=True)


@pytest.mark.parametrize(
    ("dtype", "rows", "options"),
    [
        (HALF, (1,), {}),
        (FLOAT, (2, 19), {}),
        (BFLOAT, (2, 19), {"kind": "fp4", "nested": False, "block_size": 32, "storage": BFLOAT}),
    ],
    ids=str,
)
def test_a_4_bit_layer_matches_the_cpu(dtype, rows, options):
    assert_layer_matches_cpu(four_bits(dtype=dtype, **options), noise(*rows, 128, dtype=dtype))


@pytest.mark.usefixtures("uncompiled")
@pytest.mark.parametrize(
    ("inputs", "outputs", "block_size", "storage"),
    [(96, 200, 4096, torch.uint8), (70, 33, 2048, torch.uint8), (33, 7, 64, FLOAT)],
    ids=str,
)
def test_blocks_may_cross_rows(inputs, outputs, block_size, storage):
    assert_layer_matches_cpu(four_bits(inputs, outputs, block_size=block_size, storage=storage), noise(3, inputs))


@pytest.mark.filterwarnings("ignore:matmul_4bit")
def test_the_functions_take_a_turned_weight_and_out():
    codes, state = F.quantize_4bit(noise(64, 128), compress_statistics=True)
    x, y, weight = noise(1, 128), noise(3, 64), F.dequantize_4bit(codes, state)
    turned = bnb.matmul_4bit(y, codes, state)
    state.to("vk")
    assert_close(bnb.matmul_4bit(y.vk(), codes.vk(), state), turned, sums=True)
    for function in (bnb.matmul_4bit, F.gemv_4bit):
        out, name = torch.empty(1, 64, device="vk"), "state" if function is F.gemv_4bit else "quant_state"
        function(x.vk(), codes.vk().t(), out=out, **{name: state})
        assert_close(out, x @ weight.t(), sums=True)


@pytest.mark.parametrize("nested", [False, True])
def test_the_operator_for_products_matches_the_cpu(nested):
    layer, x = four_bits(nested=nested), noise(3, 128)
    twin, function = copy.deepcopy(layer).to("vk"), bnb.autograd._functions.MatMul4Bit.apply
    assert_close(function(x.vk(), twin.weight, None, twin.bias, twin.weight.quant_state), layer(x), sums=True)


@pytest.fixture
def exact_int8_factor(monkeypatch):
    """The CPU's kernel divides by 127 squared through a constant that lacks a digit. CUDA's has it."""
    original, correction = torch.ops.bitsandbytes.int8_mm_dequant.default, 1 / 127**2 / 6.200124e-05

    def dequantize(sums, row_scales, *args, **kwargs):
        return original(sums, row_scales * correction, *args, **kwargs)

    monkeypatch.setattr(torch.ops.bitsandbytes.int8_mm_dequant, "default", dequantize)


@pytest.mark.usefixtures("exact_int8_factor")
@pytest.mark.parametrize(
    ("dtype", "rows", "threshold"),
    [(HALF, (1,), 6.0), (FLOAT, (2, 19), 6.0), (FLOAT, (3,), 0.0), (BFLOAT, (3,), 6.0)],
    ids=str,
)
def test_an_int8_layer_matches_the_cpu(dtype, rows, threshold):
    assert_layer_matches_cpu(int8(dtype=dtype, threshold=threshold), with_outliers(*rows, 128, dtype=dtype))


def test_an_int8_layer_trains_as_on_the_cpu():
    assert_layer_matches_cpu(int8().train(), with_outliers(3, 128, dtype=FLOAT))


def test_an_int8_layer_with_a_float16_weight_learns():
    """The CPU has no such gradient in 8 bits, so the exact one is the reference."""
    layer = bnb.nn.Linear8bitLt(64, 32, bias=False, threshold=6.0).half().to("vk")
    x, upstream = with_outliers(16, 64, dtype=HALF).vk(), noise(16, 32, dtype=HALF).vk()
    (y := layer(x)).backward(upstream)
    assert torch.cosine_similarity(y.flatten(), (x @ layer.weight.t()).flatten(), 0) > 0.998
    assert torch.cosine_similarity(layer.weight.grad.flatten(), (upstream.t() @ x).flatten(), 0) > 0.9


@pytest.mark.parametrize("make", [four_bits, int8])
@pytest.mark.parametrize("rows", [1, 20])
def test_no_pass_expands_the_weight_or_waits(make, rows):
    layer, x = make(512, 512).to("vk"), with_outliers(rows, 512, dtype=FLOAT).vk().requires_grad_()
    with allocating_less_than(512 * 512 * 2), counting() as counts:
        layer(x).backward(x.detach())
    assert counts["bytes_to_host"] == 0


@torch.no_grad()
def test_a_token_costs_one_dispatch():
    layer, x = four_bits(dtype=HALF).to("vk"), noise(1, 1, 128, dtype=HALF).vk()
    with counting() as counts:
        layer(x)
    assert counts["dispatches"] == 1


@pytest.mark.parametrize("make", [four_bits, int8])
def test_no_rows_give_no_rows(make):
    assert make().to("vk")(torch.empty(0, 128, device="vk")).shape == (0, 40)


def test_autocast_lowers_the_product():
    layer, x = four_bits().to("vk"), noise(3, 128).vk()
    with torch.autocast("vk", BFLOAT):
        y = layer(x)
    assert y.bfloat16().float().equal(y)
    assert_close(y.bfloat16(), layer(x).bfloat16().cpu(), sums=True)


def test_layers_compile_whole_and_replay():
    model = torch.nn.Sequential(four_bits(128, 128), int8()).to("vk").requires_grad_(False)
    compiled = torch.compile(model, fullgraph=True, mode="reduce-overhead")
    for _ in range(4):
        x = with_outliers(1, 128, dtype=FLOAT).vk()
        with torch.no_grad():
            assert compiled(x).equal(model(x))
    for ours, theirs in zip(output_and_gradient(compiled, x), output_and_gradient(model, x), strict=True):
        assert ours.equal(theirs)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda weight: setattr(weight, "data", weight.data[:-64]), "packed weight"),
        (lambda weight: setattr(weight.quant_state, "absmax", weight.absmax[:-1]), "absmax"),
        (lambda weight: setattr(weight.quant_state, "code", weight.code[:-1]), "table"),
        (lambda weight: setattr(weight.quant_state, "blocksize", 32), "absmax"),
        (lambda weight: setattr(weight.state2, "absmax", weight.state2.absmax[:-1]), "absmax"),
        (lambda weight: setattr(weight.state2, "blocksize", 128), "state2"),
    ],
)
def test_a_malformed_4_bit_weight_is_named(spoil, message):
    spoil((layer := four_bits().to("vk")).weight)
    with pytest.raises((RuntimeError, ValueError), match=message):
        layer(noise(1, 128).vk())


def test_malformed_int8_scales_are_named():
    layer = int8().to("vk")
    layer.weight.SCB = layer.weight.SCB[:-1]
    with pytest.raises(RuntimeError, match="scale"):
        layer(noise(1, 128).vk())


@pytest.mark.parametrize("kind", [bnb.nn.EmbeddingNF4, bnb.nn.Embedding8bit])
def test_embeddings_match_the_cpu(kind):
    layer, tokens = kind(20, 64), torch.tensor([[3, 19, 0]])
    assert_close(copy.deepcopy(layer).to("vk")(tokens.vk()), layer.to("cpu")(tokens))
