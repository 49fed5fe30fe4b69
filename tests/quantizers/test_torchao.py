import copy

import pytest
import torch
import torchao.quantization as Q
from torch import nn

from tests.quantizers.support import BFLOAT, FLOAT, HALF, output_and_gradient
from tests.support import assert_close, counting, noise
from tests.support.memory import allocating_less_than

PLAIN = Q.Int4WeightOnlyConfig(set_inductor_config=False)
TILED = Q.Int4WeightOnlyConfig(32, False, "tile_packed_to_4d")
BYTES = {
    "int8": Q.Int8WeightOnlyConfig(set_inductor_config=False),
    "float8": Q.Float8WeightOnlyConfig(set_inductor_config=False),
}
RARER = {
    "int8 by tensor": Q.Int8WeightOnlyConfig(granularity=Q.PerTensor(), set_inductor_config=False),
    "int8 by group": Q.Int8WeightOnlyConfig(granularity=Q.PerGroup(32), set_inductor_config=False),
    "float8 by group": Q.Float8WeightOnlyConfig(set_inductor_config=False, granularity=Q.PerGroup(64)),
    "e5m2 by tensor": Q.Float8WeightOnlyConfig(torch.float8_e5m2, False, granularity=Q.PerTensor()),
}
USUAL = BYTES | {"int4": PLAIN, "int4 in tiles": TILED}


def quantized(layer, config, device="vk"):
    Q.quantize_(layer := copy.deepcopy(layer).to(device), config)
    return layer


def assert_multiplies_like(layer, reference, rows):
    x = noise(*rows, reference.in_features, dtype=reference.bias.dtype)
    with counting() as counts:
        actual = output_and_gradient(layer, x.vk())
    assert counts["fallbacks"] == 0
    for ours, theirs in zip(actual, output_and_gradient(reference, x), strict=True):
        assert_close(ours, theirs, sums=True)


@pytest.mark.parametrize(
    ("name", "dtype"),
    [("int8", HALF), ("float8", BFLOAT), *((name, FLOAT) for name in RARER)],
    ids=str,
)
def test_8_bit_weights_match_the_cpu(name, dtype):
    layer, config = nn.Linear(128, 40, dtype=dtype), (BYTES | RARER)[name]
    ours, theirs = quantized(layer, config), quantized(layer, config, "cpu")
    assert_close(ours.weight.qdata.view(torch.uint8), theirs.weight.qdata.view(torch.uint8), exact=True)
    for rows in [(1,), (2, 19)]:
        assert_multiplies_like(ours, theirs, rows)


def test_int8_groups_may_have_zero_points():
    layer = nn.Linear(128, 40)
    weight = Q.Int8Tensor.from_hp(layer.weight.detach() + 0.05, Q.PerGroup(32), Q.MappingType.ASYMMETRIC)
    assert weight.zero_point.count_nonzero()
    layer.weight = nn.Parameter(weight, requires_grad=False)
    assert_multiplies_like(copy.deepcopy(layer).to("vk"), layer, (1,))


def with_weight(layer, weight):
    """torchao has no int4 product on the CPU, so what the codes stand for is the reference."""
    layer.weight.data = weight.to(layer.weight.dtype)
    return layer


@pytest.mark.parametrize(("dtype", "rows"), [(BFLOAT, (1,)), (FLOAT, (2, 19))], ids=str)
def test_plain_int4(dtype, rows):
    layer = nn.Linear(256, 41, dtype=dtype)
    ours = quantized(layer, PLAIN)
    pairs, scale, zero = (each.cpu() for each in (ours.weight.qdata, ours.weight.scale, ours.weight.zero_point))
    scale, zero = (each.t().float().repeat_interleave(128, 1) for each in (scale, zero))
    weight = torch.stack([pairs << 4 >> 4, pairs >> 4], 2).flatten(1) * scale + zero
    assert ((weight - layer.weight).abs() < 0.54 * scale).all()
    assert (scale < 0.126 / 15).all()  # The layer's weights lie within 1/16 of zero.
    assert_multiplies_like(ours, with_weight(layer, weight), rows)


def test_int4_in_cudas_tiles():
    layer = nn.Linear(160, 21, dtype=BFLOAT)
    ours = quantized(layer, TILED)
    row, column = torch.meshgrid(torch.arange(21), torch.arange(160), indexing="ij")
    words = ours.weight.qdata.cpu()[row // 8, column // 128, row % 8 * 4 + column % 8 // 2, column % 128 // 32]
    codes = words >> (column % 2 * 16 + column % 32 // 8 * 4) & 15
    scale, zero = ours.weight.scale_and_zero.cpu().float()[column // 32, row].unbind(2)
    weight = (codes - 8) * scale + zero
    assert ((weight - layer.weight).abs() < 0.6 * scale).all()
    for dtype, rows in [(BFLOAT, (1,)), (FLOAT, (2, 19))]:
        assert_multiplies_like(ours, with_weight(layer.to(dtype), weight), rows)


@pytest.mark.parametrize("name", [*USUAL, "int8 by group"])
def test_a_token_is_one_dispatch_on_the_packed_weight(name):
    layer, x = quantized(nn.Linear(1024, 64, dtype=BFLOAT), (USUAL | RARER)[name]), noise(1, 1024, dtype=BFLOAT).vk()
    with torch.no_grad(), allocating_less_than(1024 * 64), counting() as counts:
        layer(x)
    assert counts["dispatches"] == 1


@torch.no_grad()
def test_every_format_compiles_whole():
    model = nn.Sequential(*(quantized(nn.Linear(128, 128, dtype=BFLOAT), config) for config in USUAL.values()))
    x = noise(2, 128, dtype=BFLOAT).vk()
    assert torch.compile(model, fullgraph=True)(x).equal(model(x))


@pytest.mark.parametrize(
    ("name", "part", "message"),
    [
        ("int8", "scale", "scales"),
        ("float8", "scale", "scales"),
        ("int4", "scale", "scales"),
        ("int4", "zero_point", "zeros"),
        ("int4", "qdata", "scales"),
        ("int4 in tiles", "qdata", "qdata"),
        ("int4 in tiles", "scale_and_zero", "scales"),
    ],
)
def test_a_malformed_weight_is_named(name, part, message):
    layer = quantized(nn.Linear(256, 16, dtype=BFLOAT), USUAL[name])
    setattr(layer.weight, part, getattr(layer.weight, part)[:-1])
    with pytest.raises((RuntimeError, ValueError), match=message):
        layer(noise(1, 256, dtype=BFLOAT).vk())


def test_a_group_that_no_product_takes_leaves_the_layer_as_it_was():
    layer = nn.Linear(64, 8, device="vk")
    with pytest.raises(ValueError, match="group_size"):
        Q.quantize_(layer, Q.Int4WeightOnlyConfig(16, set_inductor_config=False))
    assert type(layer.weight) is nn.Parameter
