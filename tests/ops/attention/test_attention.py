from functools import partial

import pytest
import torch
import torch.nn.functional as F
from torch.nn.attention import SDPBackend, sdpa_kernel

from tests.support import assert_close, assert_matches_cpu, counting, noise, to_device

F32, F16, BF16 = torch.float32, torch.float16, torch.bfloat16
# One dtype for each engine. Only some devices take bfloat16 on cooperative matrices.
ENGINES = pytest.mark.parametrize("dtype", [F32, F16], ids=str)


def operands(queries, keys, size=32, dtype=F32, *, batch=1, heads=2, key_heads=None, value_size=None, grad=True):
    """Laid out as models make them, with positions outside heads."""
    key_heads = key_heads or heads
    shapes = (queries, heads, size), (keys, key_heads, size), (keys, key_heads, value_size or size)
    return [noise(batch, *shape, dtype=dtype).transpose(1, 2).requires_grad_(grad) for shape in shapes]


def attend(query, *args, **options):
    """The device must take its fused kernels, and the CPU its plain formula."""
    with sdpa_kernel(SDPBackend.MATH if query.is_cpu else SDPBackend.FLASH_ATTENTION):
        return F.scaled_dot_product_attention(query, *args, **options)


check = partial(assert_matches_cpu, attend, sums=True)


@pytest.mark.parametrize("dtype", [F32, F16, BF16], ids=str)
def test_causal_attention_over_several_tiles(dtype):
    check(*operands(150, 150, 64, dtype), is_causal=True)


@ENGINES
@pytest.mark.parametrize("causal", [False, True])
@pytest.mark.parametrize(("queries", "keys"), [(9, 1), (70, 131), (131, 70), (64, 128)])
def test_any_number_of_queries_and_keys(queries, keys, causal, dtype):
    check(*operands(queries, keys, 24, dtype, batch=2), is_causal=causal)


@pytest.mark.parametrize(
    ("size", "value_size", "dtype"),
    [(5, 3, F32), (80, 48, F16), (128, 128, F16), (136, 192, F16), (512, 512, BF16)],
    ids=str,
)
def test_head_sizes(size, value_size, dtype):
    check(*operands(19, 37, size, dtype, value_size=value_size))


@ENGINES
def test_grouped_queries(dtype):
    check(*operands(21, 40, 32, dtype, batch=2, heads=6, key_heads=2), enable_gqa=True)
    check(*operands(21, 40, 32, dtype, heads=3, key_heads=1))


@ENGINES
@pytest.mark.parametrize("shape", [(2, 2, 70, 45), (1, 2, 70, 45), (2, 1, 1, 45), (70, 45)], ids=str)
def test_additive_masks_and_their_gradient(shape, dtype):
    check(*operands(70, 45, 32, dtype, batch=2), noise(*shape, dtype=dtype).requires_grad_())


@ENGINES
@pytest.mark.parametrize("queries", [5, 20])
def test_a_query_that_sees_no_key_gives_zeros(queries, dtype):
    allowed = torch.rand(2, 1, queries, 150) < 0.5
    allowed[0, :, :, :130] = False
    allowed[1, :, 3:] = False
    check(*operands(queries, 150, 32, dtype, batch=2), allowed)


def test_large_masks_that_hide_whole_tiles():
    tensors = operands(259, 290, 8, F16, batch=2, key_heads=1)
    query, key = torch.arange(259)[:, None], torch.arange(290)
    window = (key <= query + 5) & (key > query - 70)
    padding = (key >= torch.tensor([0, 129]).view(2, 1, 1, 1)) & (key < 257)
    # One entry far from the rest, at the edge of a band, and one head that sees nothing.
    by_head = torch.stack([window | ((query == 31) & (key == 289)), torch.zeros_like(window)])
    for mask in (window, padding, by_head, (by_head & padding).mT.contiguous().mT):
        check(*tensors, mask, enable_gqa=True)


@pytest.mark.parametrize("queries", [1, 20])
def test_the_lowest_float_in_a_mask_is_not_infinity(queries):
    mask = torch.full((queries, 9), torch.finfo(F32).min)
    check(*operands(queries, 9, grad=False), mask)


@ENGINES
@pytest.mark.parametrize("scale", [-0.2, 0.0, 9.0])
def test_any_scale(scale, dtype):
    check(*operands(20, 70, 32, dtype, grad=False), scale=scale)


@ENGINES
@pytest.mark.parametrize("queries", [2, 20])
def test_nan_reaches_only_the_queries_that_meet_it(queries, dtype):
    query, key, value = operands(queries, 70, 32, dtype, grad=False)
    query[0, 0, 1, 3] = key[0, 1, 50, 0] = torch.nan
    check(query, key, value)


@ENGINES
def test_operands_of_any_strides(dtype):
    query = noise(1, 2, 32, 20, dtype=dtype).mT.requires_grad_()
    key = noise(1, 2, 30, 35, dtype=dtype)[..., 1:33].requires_grad_()
    value = noise(1, 1, 30, 32, dtype=dtype).expand(1, 2, 30, 32).requires_grad_()
    check(query, key, value)


@pytest.mark.parametrize("wanted", range(3))
def test_one_gradient_alone(wanted):
    tensors = operands(20, 30, grad=False)
    tensors[wanted].requires_grad_()
    check(*tensors)


@pytest.mark.parametrize(
    ("queries", "keys", "size", "heads", "dtype"),
    [(1, 33, 64, 8, BF16), (1, 2100, 64, 2, F16), (3, 1100, 80, 48, BF16), (8, 70, 5, 2, F32), (1, 90, 512, 2, F32)],
    ids=str,
)
def test_a_few_queries_over_a_cache(queries, keys, size, heads, dtype):
    tensors = operands(queries, keys, size, dtype, heads=heads, key_heads=2, grad=False)
    mask = torch.rand(queries, keys) < 0.5
    mask[:, : keys // 2] = False
    check(*tensors, mask, enable_gqa=True)


def test_a_few_causal_queries_and_their_gradients():
    check(*operands(6, 11, batch=2), is_causal=True)


@ENGINES
def test_dropout_takes_the_same_weights_forward_and_backward(dtype):
    queries, keys, p = 77, 64, 0.25
    query, key, value = operands(queries, keys, keys, dtype, batch=2)

    def seeded(*tensors):
        torch.vk.manual_seed(3)
        return attend(*tensors, dropout_p=p)

    # With equal scores and the identity for values, the output shows which weights were kept.
    probe = torch.zeros_like(query), torch.zeros_like(key), torch.eye(keys, dtype=dtype).expand_as(value)
    kept = seeded(*map(to_device, probe)).cpu() != 0
    error = 4.5 * kept.numel() ** -0.5
    assert abs(kept.float().mean() - (1 - p)) < error
    for dim, distance in ((0, 1), (1, 1), (2, 1), (2, 8), (3, 1), (3, 8)):
        assert abs((kept & kept.roll(distance, dim)).float().mean() - (1 - p) ** 2) < error

    def dropped(query, key, value):
        if not query.is_cpu:
            return seeded(query, key, value)
        return ((query @ key.mT * keys**-0.5).softmax(-1) * kept / (1 - p)) @ value

    assert_matches_cpu(dropped, query, key, value, sums=True)


def test_gradients_repeat_bit_for_bit_in_three_dispatches():
    tensors = [to_device(t) for t in operands(150, 150, 32, F16)]
    upstream = to_device(noise(1, 2, 150, 32, dtype=F16))
    first = torch.autograd.grad(attend(*tensors), tensors, upstream)
    with counting() as counts:
        second = torch.autograd.grad(attend(*tensors), tensors, upstream)
    assert counts["dispatches"] == 3
    for a, b, tensor in zip(first, second, tensors, strict=True):
        assert a.stride()[1:] == tensor.stride()[1:]
        assert_close(a, b.cpu(), exact=True)


def test_what_the_fused_kernels_cannot_take_is_explained():
    query, key, value = map(to_device, operands(9, 9, 520))
    with pytest.raises(RuntimeError, match="head size must be at most 512"):
        attend(query, key, value)
    with pytest.raises(RuntimeError, match="vk:0 and cpu"):
        attend(query[..., :8], key[..., :8], value[..., :8], torch.zeros(9, 9))


def test_the_samples_of_op_db_without_their_dropout():
    from torch.testing._internal.common_methods_invocations import op_db  # Takes seconds to import.

    (op,) = (op for op in op_db if op.name == "nn.functional.scaled_dot_product_attention")
    for sample in op.sample_inputs("cpu", F32, requires_grad=True):
        options = sample.kwargs | {"dropout_p": 0.0}
        assert_matches_cpu(F.scaled_dot_product_attention, sample.input, *sample.args, sums=True, **options)
