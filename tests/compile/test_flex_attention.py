"""The CPU has no gradient for FlexAttention, so the reference is the formula, with the functions on whole grids."""

import pytest
import torch
from torch.nn.attention.flex_attention import AuxRequest, BlockMask, create_block_mask, flex_attention

from tests.compile.compare import assert_same, on_vk, with_gradients
from tests.support import counting, noise
from tests.support.memory import allocating_less_than

pytestmark = pytest.mark.filterwarnings("ignore:flex_attention called without")


def causal(b, h, q, k):
    return q >= k


def operands(queries=150, keys=200, dtype=torch.float32, batch=2, key_batch=2, key_heads=2, size=16):
    shapes = (batch, 2, queries, size), *[(key_batch, key_heads, keys, size)] * 2
    return [noise(*shape, dtype=dtype).requires_grad_() for shape in shapes]


def formula(query, key, value, score_mod=None, mask_mod=None):
    sharing = query.size(1) // key.size(1)
    key, value = (x.double().repeat_interleave(sharing, 1) for x in (key, value))
    scores = query.double() @ key.mT / query.size(-1) ** 0.5
    positions = torch.meshgrid(*map(torch.arange, scores.shape), indexing="ij")
    scores = score_mod(scores, *positions) if score_mod else scores
    scores = scores.where(mask_mod(*positions), -torch.inf) if mask_mod else scores
    return (torch._safe_softmax(scores, -1) @ value).to(query.dtype), scores


def check(functions, inputs, block=128, compiled=True, **options):
    """`functions` takes a device, and gives `score_mod` and `mask_mod`."""
    score_mod, mask_mod = functions("vk")
    sizes = (*inputs[0].shape[:3], inputs[1].size(2))
    mask = mask_mod and create_block_mask(mask_mod, *sizes, device="vk", BLOCK_SIZE=block)
    attend = torch.compile(flex_attention, fullgraph=True, **options) if compiled else flex_attention
    with counting() as counts:
        actual = with_gradients(lambda *x: attend(*x, score_mod, mask, enable_gqa=True), *on_vk(inputs))
    assert counts["fallbacks"] == 0
    assert_same(actual, with_gradients(lambda *x: formula(*x, *functions("cpu"))[0], *inputs), 2e-5)


def documents(device):
    """The last queries see nothing, and a block in the middle is hidden."""
    of_queries, of_keys = torch.arange(150, device=device) // 45, torch.arange(200, device=device) // 64 % 3
    slopes = torch.tensor([0.1, 0.02], device=device)
    return (
        lambda score, b, h, q, k: 5 * (score / 5).tanh() - slopes[h] * (q - k).abs(),
        lambda b, h, q, k: (of_queries[q] == of_keys[k]) & (k % 7 != b),
    )


def test_eagerly():
    check(documents, operands(), compiled=False)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16], ids=str)
def test_both_functions_run_inside_the_kernel(dtype):
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.PrivateUse1]) as profile:
        check(documents, operands(dtype=dtype, key_heads=1), block=64)
    kernels = {event.key for event in profile.key_averages() if event.key.startswith("vk::")}
    assert {"vk::attention", "vk::attention_backward_query", "vk::attention_backward_key"} <= kernels


def test_without_a_mask_and_with_changing_sizes():
    for queries, keys in (3, 70), (130, 33):
        check(lambda _: (lambda score, b, h, q, k: score * 0.5 + (q > k), None), operands(queries, keys), dynamic=True)


def test_keys_that_a_batch_shares():
    check(lambda _: (None, causal), operands(140, 140, key_batch=1))


@pytest.mark.parametrize("unfit", ["a learned bias", "small blocks"])
def test_what_the_kernel_cannot_take_compiles_as_the_formula(unfit):
    def attend(query, key, value, bias):
        def score_mod(score, b, h, q, k):
            return score + bias[h, q - k]

        if query.is_cpu:
            return formula(query, key, value, score_mod, causal)[0]
        return flex_attention(query, key, value, score_mod, mask)

    inputs = [*operands(20, 20), noise(2, 20).requires_grad_(unfit == "a learned bias")]
    mask = create_block_mask(causal, None, None, 20, 20, device="vk", BLOCK_SIZE=8 if unfit == "small blocks" else 128)
    assert_same(with_gradients(torch.compile(attend), *on_vk(inputs)), with_gradients(attend, *inputs))


def test_statistics_and_the_gradient_of_logsumexp():
    def attend(*inputs):
        output, statistics = flex_attention(*inputs, return_aux=AuxRequest(lse=True, max_scores=True))
        return output, statistics.lse, statistics.max_scores

    def expected(*inputs):
        output, scores = formula(*inputs)
        return output, scores.logsumexp(-1).float(), scores.amax(-1).float().detach()

    inputs = operands(70, 90)
    assert_same(with_gradients(torch.compile(attend), *on_vk(inputs)), with_gradients(expected, *inputs))


def test_blocks_that_are_not_listed_are_not_read():
    query, key, value = (x.detach() for x in operands(128, 512, batch=1, key_batch=1))
    counts, blocks = torch.tensor([[[2]]]).int().vk(), torch.tensor([[[[3, 1, 0, 0]]]]).int().vk()
    mask = BlockMask.from_kv_blocks(counts, blocks)
    expected = formula(query, key, value, None, lambda b, h, q, k: k // 128 % 2 == 1)[0]
    value[:, :, :128] = value[:, :, 256:384] = torch.nan
    attend, inputs = torch.compile(flex_attention), on_vk([query, key, value])
    assert_same(attend(*inputs, block_mask=mask), expected)
    with allocating_less_than(2 * 128 * 512 * 4):
        attend(*inputs, block_mask=mask)
    blocks[..., 0] = 4
    with pytest.raises(RuntimeError, match="out of range"):
        attend(*inputs, block_mask=mask).cpu()


def test_an_index_out_of_range_counts_where_its_score_is_visible():
    def attend(window):
        mask = create_block_mask(lambda b, h, q, k: (q >= k) & (q - k < window), None, None, 40, 40, device="vk")
        return compiled(*inputs, lambda score, b, h, q, k: score + table[q - k], mask).cpu()

    compiled, table = torch.compile(flex_attention), torch.zeros(8, device="vk")
    inputs = [x.detach().vk() for x in operands(40, 40)]
    assert attend(torch.tensor(8).vk()).isfinite().all()
    with pytest.raises(RuntimeError, match="out of range"):
        attend(torch.tensor(9).vk())


def test_in_transformers():
    import transformers

    sizes = {"hidden_size": 32, "intermediate_size": 32, "num_attention_heads": 2, "num_key_value_heads": 1}
    model = transformers.LlamaForCausalLM(transformers.LlamaConfig(vocab_size=50, num_hidden_layers=1, **sizes))
    ids, padding = torch.randint(50, (2, 12)), torch.arange(12) < torch.tensor([[12], [7]])

    def step(device):
        loss = model.to(device)(ids.to(device), padding.to(device), labels=ids.to(device), use_cache=False).loss
        return loss, torch.autograd.grad(loss, list(model.parameters()))

    expected = step("cpu")
    model.set_attn_implementation("flex_attention")
    assert_same(step("vk"), expected, 1e-4)
