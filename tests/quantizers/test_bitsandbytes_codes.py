"""Quantizing on the device gives the CPU's codes, and decoding gives its values."""

import bitsandbytes.functional as F
import pytest
import torch

from tests.quantizers.support import BFLOAT, FLOAT, HALF, each_dtype
from tests.support import assert_close, assert_matches_cpu, counting, noise
from tests.support.memory import allocating_less_than

pytestmark = pytest.mark.usefixtures("uncompiled")
operators = torch.ops.bitsandbytes


def with_zeros(*shape, dtype):
    values = noise(*shape, dtype=dtype)
    values[1] = 0
    return values


@pytest.mark.parametrize(
    ("kind", "shape", "block_size", "dtype", "storage"),
    [
        ("nf4", (40, 128), 64, BFLOAT, torch.uint8),
        ("fp4", (40, 128), 32, HALF, BFLOAT),
        ("nf4", (7, 333), 128, FLOAT, FLOAT),
        ("fp4", (3, 5, 401), 4096, FLOAT, torch.uint8),
        ("nf4", (3, 1), 64, HALF, HALF),
    ],
    ids=str,
)
def test_four_bits(kind, shape, block_size, dtype, storage):
    values = with_zeros(*shape, dtype=dtype)
    codes, absmax = operators.quantize_4bit(values, block_size, kind, storage)
    ours, our_absmax = operators.quantize_4bit(values.vk(), block_size, kind, storage)
    assert ours.dtype == storage
    assert_close(ours.view(torch.uint8), codes.view(torch.uint8), exact=True)
    assert_close(our_absmax, absmax, exact=True)
    decoded = operators.dequantize_4bit(ours, our_absmax, block_size, kind, shape, dtype)
    assert_close(decoded, operators.dequantize_4bit(codes, absmax, block_size, kind, shape, dtype))
    operators.dequantize_4bit.out(ours, our_absmax, block_size, kind, shape, dtype, out := torch.empty_like(decoded))
    assert out.equal(decoded)


@pytest.mark.parametrize(
    ("dtype", "block_size", "signed"), [(FLOAT, 256, True), (HALF, 4096, False), (BFLOAT, 7, True)]
)
def test_eight_bits_by_a_table(dtype, block_size, signed):
    table, values = F.create_dynamic_map(signed), with_zeros(9, 1001, dtype=dtype) ** 3
    assert_matches_cpu(operators.quantize_blockwise, values, table, block_size, exact=True)
    codes, absmax = operators.quantize_blockwise(values, table, block_size)
    assert_matches_cpu(operators.dequantize_blockwise, codes, absmax, table, block_size, dtype)


def test_a_nan_spoils_only_its_own_block():
    values = noise(3, 64)
    values[1, 5] = torch.nan
    decoded = F.dequantize_4bit(*F.quantize_4bit(values.vk(), quant_type="nf4"))
    assert decoded.isnan().sum(1).tolist() == [0, 64, 0]


@each_dtype
@pytest.mark.parametrize(("rows", "threshold"), [(9, 0.0), (9, 2.7), (1, 2.0), (9, 50.0)])
def test_int8_rows(dtype, rows, threshold):
    values = noise(rows, 203, dtype=dtype)
    values[2:3] = 0
    assert_matches_cpu(F.int8_vectorwise_quant, values, threshold, exact=True)


def test_int8_rows_and_columns():
    """The CPU lacks this operator, so it quantizes the transpose."""
    values = noise(9, 40, dtype=HALF)
    rows, columns, row_absmax, column_absmax, outliers = F.int8_double_quant(values.vk(), threshold=2.5)
    turned, turned_absmax, _ = F.int8_vectorwise_quant(values.masked_fill(values.abs() >= 2.5, 0).t())
    expected = (*F.int8_vectorwise_quant(values, 2.5), turned, turned_absmax)
    for ours, theirs in zip((rows, row_absmax, outliers, columns.t(), column_absmax), expected, strict=True):
        assert_close(ours, theirs, exact=True)


def test_int8_products_are_exact():
    a, b = (torch.randint(-127, 128, shape, dtype=torch.int8) for shape in [(2, 3, 40), (7, 40)])
    assert_matches_cpu(F.int8_linear_matmul, a, b, exact=True)


@pytest.mark.parametrize("quantize", [F.quantize_nf4, F.quantize_blockwise, F.int8_vectorwise_quant])
def test_quantizing_takes_no_large_temporary(quantize):
    weight = noise(256, 512, dtype=HALF).vk()
    quantize(weight)
    with allocating_less_than(0.55 * weight.nbytes), counting() as counts:
        quantize(weight)
    assert counts["fallbacks"] == 0


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda codes, absmax: (codes[:-1], absmax), "packed weight"),
        (lambda codes, absmax: (codes, absmax[:-1]), "absmax"),
        (lambda codes, absmax: (codes, absmax.half()), "absmax"),
        (lambda codes, absmax: (codes, absmax.cpu()), "absmax"),
    ],
)
def test_malformed_codes_and_scales_are_named(spoil, message):
    codes, absmax = operators.quantize_4bit(noise(4, 64).vk(), 64, "nf4", torch.uint8)
    with pytest.raises((RuntimeError, ValueError), match=message):
        operators.dequantize_4bit(*spoil(codes, absmax), 64, "nf4", (4, 64), FLOAT)


def test_a_short_table_is_named():
    with pytest.raises(RuntimeError, match="table"):
        F.quantize_blockwise(noise(64).vk(), code=torch.linspace(-1, 1, 100))
