import pytest
import torch
import torch.nn.functional as F
from torch.nested import nested_tensor_from_jagged

from tests.compile.compare import assert_same, on_vk, with_gradients
from tests.support import assert_close, assert_matches_cpu, counting, needs_dtype, noise
from tests.support.memory import allocating_less_than

LENGTHS, OTHER_LENGTHS = [3, 0, 150, 1, 40], [5, 2, 70, 0, 90]


def offsets_of(lengths, device="cpu"):
    return torch.tensor([0, *lengths], device=device).cumsum(0)


def jagged(values, lengths=LENGTHS):
    return nested_tensor_from_jagged(values, offsets_of(lengths, values.device))


ALONG_THE_RAGGED_DIMENSION = {
    "pad": lambda x: x.to_padded_tensor(-1.0),
    "pad and cut": lambda x: x.to_padded_tensor(0.0, (5, 7, 4)),
    "pack": lambda x: (x + torch.arange(5.0, device=x.device).view(5, 1, 1)).values(),
    "sum": lambda x: x.sum(1),
    "mean": lambda x: x.mean(1).nan_to_num(),
    "maximum": lambda x: x.amax(1).clamp(min=-9),
    "softmax": lambda x: x.softmax(1).values(),
}


@pytest.mark.parametrize("name", ALONG_THE_RAGGED_DIMENSION)
def test_along_the_ragged_dimension(name):
    values = noise(sum(LENGTHS), 4).requires_grad_(name in ("pad", "softmax"))
    assert_matches_cpu(lambda values: ALONG_THE_RAGGED_DIMENSION[name](jagged(values)), values, sums=True)


@pytest.mark.parametrize("dtype", [torch.int64, torch.bool], ids=str)
def test_padding_and_packing_give_back_the_values(dtype):
    values, offsets = noise(sum(LENGTHS), 2, dtype=dtype), offsets_of(LENGTHS, "vk")
    padded = jagged(values.vk()).to_padded_tensor(0)
    assert_close(torch.ops.aten._padded_dense_to_jagged_forward(padded, [offsets]), values, exact=True)


def test_the_least_of_large_integers():
    assert_matches_cpu(
        lambda values: jagged(values, [2, 5]).amin(1), 2**62 + noise(7, 3, dtype=torch.int64), exact=True
    )


def attend(query, key, value, lengths=LENGTHS, key_lengths=LENGTHS, **options):
    """The operands are [position, head, size]. On the CPU, a sequence at a time."""
    if query.is_cpu:
        parts = zip(query.split(lengths), key.split(key_lengths), value.split(key_lengths), strict=True)
        heads = [F.scaled_dot_product_attention(*(x.transpose(0, 1) for x in part), **options) for part in parts]
        return torch.cat(heads, 1).transpose(0, 1)
    operands = jagged(query, lengths), jagged(key, key_lengths), jagged(value, key_lengths)
    return F.scaled_dot_product_attention(*(x.transpose(1, 2) for x in operands), **options).transpose(1, 2).values()


def operands(dtype=torch.float32, key_lengths=LENGTHS, key_heads=2):
    shapes = (sum(LENGTHS), 2, 16), (sum(key_lengths), key_heads, 16), (sum(key_lengths), key_heads, 8)
    return [noise(*shape, dtype=dtype).requires_grad_() for shape in shapes]


@pytest.mark.parametrize("causal", [False, True])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.float64], ids=str)
def test_attention_within_each_sequence(dtype, causal):
    needs_dtype(dtype)
    assert_matches_cpu(attend, *operands(dtype), is_causal=causal, sums=True)


@pytest.mark.parametrize("causal", [False, True])
def test_attention_to_other_sequences_with_fewer_heads(causal):
    inputs = operands(key_lengths=OTHER_LENGTHS, key_heads=1)
    assert_matches_cpu(attend, *inputs, key_lengths=OTHER_LENGTHS, is_causal=causal, enable_gqa=True, sums=True)


def test_what_lies_between_sequences_is_not_read():
    values, starts, lengths = torch.full((30, 8), torch.nan), [2, 10, 20, 30], [5, 10, 3]
    sequences = [values[start:][:length].normal_() for start, length in zip(starts, lengths, strict=False)]
    x = nested_tensor_from_jagged(values.vk(), torch.tensor(starts).vk(), torch.tensor(lengths).vk())
    heads = x.unflatten(-1, (1, 8)).transpose(1, 2)
    for actual, sequence in zip(F.scaled_dot_product_attention(heads, heads, heads).unbind(), sequences, strict=True):
        assert_close(actual[0], F.scaled_dot_product_attention(sequence, sequence, sequence), sums=True)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16], ids=str)
def test_a_nan_stays_within_its_sequence(dtype):
    lengths = [5, 3, 0, 150, 2]
    inputs = [noise(sum(lengths), 2, 16, dtype=dtype) for _ in range(3)]
    for each in inputs:
        each[5:8] = torch.nan
    assert_matches_cpu(attend, *(each.requires_grad_() for each in inputs), lengths, lengths, sums=True)


def test_the_gradient_drops_what_the_result_dropped():
    query, key, value = on_vk(operands())
    result = attend(query, key, value, dropout_p=0.5)
    (gradient,) = torch.autograd.grad(result.sum(), value)
    assert (gradient * value).sum().item() == pytest.approx(result.sum().item(), rel=1e-4)
    assert not torch.allclose(result, attend(query, key, value))


def test_nothing_is_padded():
    lengths = [600] + [2] * 200
    x = noise(sum(lengths), 1, 16).vk()
    with allocating_less_than(len(lengths) * max(lengths) * 16 * 4 / 10), counting() as counts:
        attend(x, x, x, lengths, lengths)
    assert counts["dispatches"] < len(lengths) / 2


def test_compiled():
    def function(x):
        heads = x.unflatten(-1, (2, 8)).transpose(1, 2)
        return F.scaled_dot_product_attention(heads, heads, heads, is_causal=True).transpose(1, 2).values()

    values = noise(sum(LENGTHS), 16).requires_grad_()
    actual = with_gradients(lambda values: torch.compile(function, fullgraph=True)(jagged(values)), *on_vk([values]))
    assert_same(actual, with_gradients(lambda x: attend(*[x.unflatten(-1, (2, 8))] * 3, is_causal=True), values))
