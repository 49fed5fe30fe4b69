"""An index out of range touches nothing outside its tensor, raises IndexError, and leaves the device usable."""

import pytest
import torch
import torch.nn.functional as F

from tests.support import assert_matches_cpu, noise


def ones(table, *shape):
    return torch.ones(shape, dtype=table.dtype).to(table.device)


def embedding_backward(table, index):
    return torch.ops.aten.embedding_dense_backward(ones(table, 2, 4), index, len(table), -1, False)


# Each takes a table of 4 x 4, and an index of two positions along its first dimension.
CALLS = {
    "index": lambda t, i: t[i],
    "index_select": lambda t, i: t.index_select(0, i),
    "gather": lambda t, i: t.gather(0, i[:, None]),
    "embedding": lambda t, i: F.embedding(i, t),
    "embedding_backward": embedding_backward,
    "take": lambda t, i: t[0].take(i),
    "put_": lambda t, i: t[0].put_(i, ones(t, 2), accumulate=True),
    "index_put_": lambda t, i: t.index_put_((i,), ones(t, 2, 4)),
    "index_add": lambda t, i: t.index_add_(0, i, ones(t, 2, 4)),
    "index_copy": lambda t, i: t.index_copy_(0, i, ones(t, 2, 4)),
    "index_fill": lambda t, i: t.index_fill_(0, i, 1),
    "index_reduce": lambda t, i: t.index_reduce_(0, i, ones(t, 2, 4), "amax"),
    "scatter": lambda t, i: t.scatter_(0, i[:, None], 1),
    "scatter_add": lambda t, i: t.scatter_add_(0, i[:, None], ones(t, 2, 1)),
    "scatter_reduce": lambda t, i: t.scatter_reduce_(0, i[:, None], ones(t, 2, 1), "mean"),
}
WRAPPING = {"index", "take", "put_", "index_put_", "index_fill"}


@pytest.mark.parametrize("dtype", [torch.float32, torch.int64])
@pytest.mark.parametrize("name", CALLS)
def test_an_index_out_of_range_is_reported_and_harms_nothing(name, dtype):
    for bad in (4, -5 if name in WRAPPING else -1, 2**32, -(2**63)):
        memory = torch.zeros(20, 4, dtype=dtype).to("vk")
        CALLS[name](memory[8:12], torch.tensor([0, bad]).to("vk"))
        with pytest.raises(IndexError, match=f"^{name}: index {bad} is out of bounds for size 4"):
            torch.vk.synchronize()
        memory = memory.cpu()
        assert not memory[:8].any()
        assert not memory[9:].any()
    assert_matches_cpu(CALLS[name], noise(4, 4, dtype=dtype), torch.tensor([0, 3]))


aten = torch.ops.aten

# Each takes scores of 2 x 4, and two indices that must be below four.
LOSSES_AND_POOLS = {
    "nll_loss": lambda x, i: F.nll_loss(x, i, x[0]),
    "nll_loss of images": lambda x, i: F.nll_loss(x[..., None, None], i[:, None, None]),
    "nll_loss backward": lambda x, i: aten.nll_loss_backward(x[0, 0], x, i, x[0], 1, -100, x[0, 0]),
    "nll_loss with smoothing": lambda x, i: F.cross_entropy(x, i, label_smoothing=0.1),
    "multi_margin_loss": lambda x, i: F.multi_margin_loss(x, i, weight=x[0]),
    "multi_margin_loss backward": lambda x, i: aten.multi_margin_loss_backward(x[0, 0], x, i, 1, 1, x[0]),
    "multilabel_margin_loss": lambda x, i: F.multilabel_margin_loss(x[0], i.repeat(2)),
    "ctc_loss": lambda x, i: F.ctc_loss(x[:, None], i[None], [2], [2]),
    "embedding_bag": lambda x, i: F.embedding_bag(i[None], x.T, mode="max"),
    "embedding_renorm_": lambda x, i: torch.embedding_renorm_(x.T, i, 100.0, 2.0),
    "max_unpool2d": lambda x, i: F.max_unpool2d(x[:, :1, None], i[:, None, None], 2),
}


@pytest.mark.parametrize("name", LOSSES_AND_POOLS)
def test_losses_bags_and_pools_check_their_indices_too(name):
    call, memory = LOSSES_AND_POOLS[name], torch.ones(10, 4, device="vk")
    for bad in (4, -5, 2**32, -(2**63)):
        call(memory[4:6], torch.tensor([1, bad]).to("vk"))
        with pytest.raises(IndexError, match=f"^{name.split()[0]}: index {bad} is out of bounds for size 4"):
            torch.vk.synchronize()
    assert memory.cpu().eq(1).all()
    call(memory[4:6], torch.tensor([1, 3]).to("vk"))


def test_a_stream_raises_the_error_of_one_that_it_waited_for_and_of_no_other():
    table, index = torch.ones(3, device="vk"), torch.tensor([7]).to("vk")
    first, second = torch.vk.Stream(), torch.vk.Stream()
    torch.vk.synchronize()
    with torch.vk.stream(first):
        picked = table[index]
    second.wait_stream(first)
    assert table.tolist() == [1, 1, 1]
    torch.vk.current_stream().wait_stream(second)
    with pytest.raises(IndexError, match="index 7"):
        picked.item()


def test_reading_a_result_raises_once():
    picked = torch.ones(3, device="vk")[torch.tensor([1, 7]).to("vk")]
    with pytest.raises(IndexError, match="index 7"):
        picked.tolist()
    assert picked.tolist() == [1, 0]


@pytest.mark.parametrize("name", ["index", "index_select", "embedding", "index_put_", "index_add"])
def test_any_index_into_an_empty_dimension_raises(name):
    with pytest.raises(IndexError, match="out of bounds"):
        CALLS[name](torch.empty(0, 4, device="vk"), torch.tensor([0, 0]).to("vk"))


def test_a_source_shorter_than_its_mask_raises():
    target, mask = torch.zeros(5, device="vk"), torch.ones(5, dtype=torch.bool, device="vk")
    with pytest.raises(IndexError, match="masked_scatter_"):
        target.masked_scatter_(mask, torch.ones(4, device="vk")).cpu()


def test_a_failed_assertion_raises_its_message_at_the_next_synchronization():
    torch._assert_async(torch.ones((), device="vk"), "holds")
    torch.vk.synchronize()
    torch._assert_async(torch.zeros((), device="vk"), "the weights are gone")
    with pytest.raises(RuntimeError, match="the weights are gone"):
        torch.vk.synchronize()
