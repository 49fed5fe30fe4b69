import pytest
import torch
import torch.nn.functional as F
from torch.utils.checkpoint import checkpoint

from tests.compile.compare import assert_same, check


def dropping(values, keys):
    """It is linear in the values, so their gradient gives the result back only if it has met the same draws."""
    attended = F.scaled_dot_product_attention(keys, keys, F.dropout(values, 0.3), dropout_p=0.3)
    return F.dropout(attended, 0.3) * torch.rand_like(keys)


@pytest.mark.parametrize("options", [{}, {"mode": "reduce-overhead"}, {"backend": "aot_eager"}], ids=str)
def test_the_backward_pass_meets_the_draws_of_the_forward_one(options):
    step = torch.compile(
        lambda *inputs: checkpoint(dropping, *inputs, use_reentrant=False).sum(), fullgraph=True, **options
    )
    values, keys = torch.rand(1, 2, 6, 8, device="vk", requires_grad=True), torch.rand(1, 2, 6, 8, device="vk")
    totals = set()
    for _ in range(5):
        total = step(values, keys)
        totals.add(total.item())
        assert_same((torch.autograd.grad(total, values)[0] * values).sum(), total)
    assert len(totals) == 5


def test_attention_without_dropout_is_computed_again():
    def block(x):
        return checkpoint(lambda x: F.scaled_dot_product_attention(x, x, x).sin(), x, use_reentrant=False)

    x, compiled, saved = torch.randn(1, 2, 6, 8, requires_grad=True), torch.compile(block, fullgraph=True), []
    check(block, x, compiled=compiled)
    with torch.autograd.graph.saved_tensors_hooks(saved.append, lambda _: None):
        compiled(x.detach().vk().requires_grad_())
    assert len(saved) == 1
