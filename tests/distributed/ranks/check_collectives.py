"""Every collective against Gloo's on CPU tensors, and what makes them asynchronous."""

import time
from datetime import timedelta

import pytest
import torch
import torch.distributed as dist
import torch.distributed._functional_collectives as functional
from torch.distributed import ReduceOp

# Each takes this rank's number and four distinct 4 x 6 tensors, all of which are then compared.
COLLECTIVES = {
    "all_reduce": lambda rank, x, **how: dist.all_reduce(x[0], **how),
    "all_reduce_max": lambda rank, x, **how: dist.all_reduce(x[0], ReduceOp.MAX, **how),
    "broadcast": lambda rank, x, **how: dist.broadcast(x[0], src=1, **how),
    "all_gather": lambda rank, x, **how: dist.all_gather(x[:2], x[2], **how),
    "all_gather_into_tensor": lambda rank, x, **how: dist.all_gather_into_tensor(x[0], x[1][:2], **how),
    "all_gather_in_place": lambda rank, x, **how: dist.all_gather_into_tensor(x[0], x[0].chunk(2)[rank], **how),
    "reduce_scatter": lambda rank, x, **how: dist.reduce_scatter(x[0], x[1:3], **how),
    "reduce_scatter_tensor": lambda rank, x, **how: dist.reduce_scatter_tensor(x[0][1:3], x[1], **how),
    "gather": lambda rank, x, **how: dist.gather(x[0], x[1:3] if rank == 1 else None, dst=1, **how),
    "scatter": lambda rank, x, **how: dist.scatter(x[0], x[1:3] if rank == 0 else None, src=0, **how),
    "all_to_all_single": lambda rank, x, **how: dist.all_to_all_single(x[0], x[1], **how),
    "all_to_all_uneven": lambda rank, x, **how: dist.all_to_all_single(
        x[0], x[1], *[[[1, 3], [3, 1]][rank]] * 2, **how
    ),
}


def operands(rank, dtype=torch.float32):
    return list(torch.randint(50, (4, 4, 6), generator=torch.Generator().manual_seed(rank)).to(dtype))


def with_gaps(tensor):
    return torch.empty(6, 9, dtype=tensor.dtype, device="vk")[:, 1::2].T.copy_(tensor)


def keep_the_device_busy():
    """Queues about half a second of work, however quick the device is."""

    def seconds_for(square):
        start = time.perf_counter()
        square @ square
        torch.vk.synchronize()
        return time.perf_counter() - start

    square = torch.zeros(128, 128, device="vk")
    while min(seconds_for(square), seconds_for(square)) < 0.01:
        square = torch.zeros(len(square) * 2, len(square) * 2, device="vk")
    for _ in range(round(0.5 / seconds_for(square))):
        square @ square


@pytest.mark.parametrize("name", COLLECTIVES)
@pytest.mark.parametrize(
    ("dtype", "place", "async_op"),
    [(torch.float32, torch.Tensor.vk, False), (torch.bfloat16, with_gaps, True), (torch.int64, torch.Tensor.vk, True)],
)
def test_a_collective_matches_the_cpu(rank, name, dtype, place, async_op):
    expected, actual = operands(rank, dtype), list(map(place, operands(rank, dtype)))
    COLLECTIVES[name](rank, expected)
    work = COLLECTIVES[name](rank, actual, async_op=async_op)
    if async_op:
        assert work.wait()
        assert work.is_completed()
    torch.testing.assert_close([x.cpu() for x in actual], expected, rtol=0, atol=0)


def test_all_to_all_of_lists_with_different_shapes(rank):
    def message(source, target):
        return operands(source)[target][: 1 + source, : 2 + target]

    received = [torch.empty_like(message(peer, rank), device="vk") for peer in range(2)]
    dist.all_to_all(received, [message(rank, peer).vk() for peer in range(2)], async_op=True).wait()
    assert [tensor.tolist() for tensor in received] == [message(peer, rank).tolist() for peer in range(2)]


def test_reduce_writes_only_the_root(rank):
    x = torch.tensor([rank + 1.0]).vk()
    dist.reduce(x, dst=1)
    assert x.item() == [1, 3][rank]


@pytest.mark.parametrize("factor", [None, 0.25, torch.tensor([0.25])])
def test_scaled_sums(rank, factor):
    factor = factor.vk() if isinstance(factor, torch.Tensor) else factor
    op, scale = (ReduceOp.AVG, 0.5) if factor is None else (dist._make_nccl_premul_sum(factor), 0.25)
    whole, part = torch.tensor([1.0, 2.0]).vk() * (rank + 1), torch.empty(1).vk()
    dist.reduce_scatter_tensor(part, whole, op)
    dist.all_reduce(whole, op)
    assert whole.tolist() == [3 * scale, 6 * scale]
    assert part.item() == whole[rank].item()


def test_parts_may_be_stacked_as_with_nccl(rank):
    stacked, part = torch.empty(2, 3).vk(), torch.full((3,), rank + 1.0).vk()
    dist.all_gather_into_tensor(stacked, part)
    dist.reduce_scatter_tensor(part, stacked)
    assert (stacked.tolist(), part.tolist()) == ([[1] * 3, [2] * 3], [2 * rank + 2] * 3)


@pytest.mark.parametrize("shape", [(), (0,), (1 << 19,)])
def test_scalar_empty_and_large_tensors(rank, shape):
    values = torch.rand(shape)
    x = values.vk() * (rank + 1)
    dist.all_reduce(x)
    assert torch.equal(x.cpu(), values + 2 * values)


def test_coalesced_and_functional_collectives(rank):
    world, x = dist.group.WORLD, torch.tensor([1.0, 2.0]).vk() + 10 * rank
    gathered, scattered = [1, 2, 11, 12], [[12], [14]][rank]
    assert functional.all_reduce(x, "avg", world).tolist() == [6, 7]
    assert functional.all_gather_tensor(x, 0, world).tolist() == gathered
    assert functional.reduce_scatter_tensor(x, "sum", 0, world).tolist() == scattered
    assert functional.all_to_all_single(x, None, None, world).tolist() == [[1, 11], [2, 12]][rank]
    assert functional.broadcast(x, 1, world).tolist() == [11, 12]
    assert [y.tolist() for y in functional.all_reduce_coalesced([x, x[:1]], "sum", world)] == [[12, 14], [12]]
    assert [y.tolist() for y in functional.all_gather_into_tensor_coalesced([x, x], world)] == [gathered] * 2
    parts = functional.reduce_scatter_tensor_coalesced([x, x], "sum", [0, 0], world)
    assert [y.tolist() for y in parts] == [scattered] * 2


def test_send_and_receive(rank):
    x = torch.full((3,), rank + 1.0).vk()
    if rank == 0:
        dist.send(x, dst=1)
        assert dist.recv(x) == 1
        assert x.tolist() == [5, 5, 1]
    else:
        assert dist.recv(x, src=0) == 0
        dist.send(x[:2] * 5, dst=0)

    mine, theirs = torch.tensor([rank]).vk(), torch.tensor([-1]).vk()
    for work in dist.batch_isend_irecv(
        [dist.P2POp(dist.irecv, theirs, 1 - rank), dist.P2POp(dist.isend, mine, 1 - rank)]
    ):
        work.wait()
    assert theirs.item() == 1 - rank


def test_an_unmatched_receive_holds_nothing_up(rank):
    late, early, total = (torch.full((1,), value).vk() for value in (rank + 1, rank + 3, 1))
    pending = dist.irecv(late, src=1, tag=1) if rank == 0 else None
    (dist.recv if rank == 0 else dist.send)(early, 1 - rank, tag=2)
    dist.all_reduce(total)
    pending.wait() if pending else dist.send(late, dst=0, tag=1)
    assert (late.item(), early.item(), total.item()) == (2, 4, 2)


def test_the_caller_waits_for_neither_the_device_nor_its_peer(rank):
    side, x = dist.new_group(), torch.ones(4).vk()
    x + rank  # Compiles the kernel.
    if rank == 0:
        keep_the_device_busy()
        x = x + rank
        work = dist.all_reduce(x, async_op=True)
        assert not torch.vk.current_stream().query()
        torch.vk.synchronize()
        assert not work.is_completed()
        dist.barrier(side)
    else:
        dist.barrier(side)
        x = x + rank
        work = dist.all_reduce(x, async_op=True)
    assert work.get_future().then(lambda future: future.value()[0] * 2).wait().tolist() == [6] * 4


def test_calls_keep_their_order_across_streams_and_devices(rank):
    tensors, works = [], []
    for step, device in enumerate(["vk", "cpu", "vk:0", "vk:1", "cpu", "vk"] * 3):
        with torch.vk.stream(torch.vk.Stream()):
            if step == 6 * rank:
                keep_the_device_busy()
            tensors.append(torch.full((2,), float(step), device=device))
            works.append(dist.all_reduce(tensors[-1], async_op=True))
    for work in reversed(works):
        work.wait()
    assert [x.tolist() for x in tensors] == [[2 * step] * 2 for step in range(18)]


@pytest.mark.parametrize("on_device", [False, True])
def test_a_barrier_ends_after_earlier_collectives(rank, on_device):
    if rank == 0:
        keep_the_device_busy()
    x = torch.ones(1).vk()
    work = dist.all_reduce(x, async_op=True)
    dist.barrier(device_ids=[rank] if on_device else None, async_op=True).wait()
    work.wait(timedelta(seconds=5))
    assert x.item() == 2


def test_a_callback_may_wait_for_another_collective():
    def again(future):
        return dist.all_reduce(future.value()[0], async_op=True).get_future().wait()[0]

    assert dist.all_reduce(torch.ones(1).vk(), async_op=True).get_future().then(again).wait().item() == 4


def test_autograd_does_not_see_a_collective():
    leaf = torch.ones(2, device="vk", requires_grad=True)
    dist.all_reduce(leaf)
    with torch.inference_mode():
        frozen = torch.ones(2).vk()
    dist.all_reduce(frozen)
    assert (leaf.tolist(), leaf._version, leaf.grad_fn, frozen.tolist()) == ([2, 2], 0, None, [2, 2])


@pytest.mark.parametrize("backend", ["gloo", "vk:gloo", "cpu:gloo,vk:gloo"])
def test_gloo_may_be_named(backend):
    group = dist.new_group(backend=backend)
    for x in torch.ones(1).vk(), torch.ones(1):
        dist.all_reduce(x, group=group)
        assert x.item() == 2
    dist.destroy_process_group(group)


def test_a_bad_call_raises_and_the_group_goes_on():
    x = torch.ones(2).vk()
    for other in (f"vk:{1 - x.device.index}", "cpu"):
        with pytest.raises(RuntimeError, match="same device"):
            dist.all_gather_into_tensor(torch.empty(4, device=other), x)
    with pytest.raises((RuntimeError, ValueError), match="size"):
        dist.all_gather_into_tensor(torch.empty(6).vk(), x)
    with pytest.raises((RuntimeError, ValueError)):
        dist.reduce_scatter_tensor(torch.empty(3).vk(), x)
    dist.all_reduce(x)
    assert x.tolist() == [2, 2]


def test_a_peer_that_never_comes_is_an_error_after_the_timeout(rank):
    group, x = dist.new_group(), torch.ones(2).vk()
    group.set_timeout(timedelta(seconds=0.5))
    if rank == 0:
        work = dist.all_reduce(x, group=group, async_op=True)
        for wait in (work.wait, work.get_future().wait):
            with pytest.raises(RuntimeError, match="Timed out"):
                wait()
        assert x.tolist() == [1, 1]
    dist.barrier()


def test_a_graph_cannot_capture_a_collective():
    x = torch.ones(2).vk()
    with pytest.raises(RuntimeError, match="Cannot communicate"), torch.vk.graph(torch.vk.Graph()):
        dist.all_reduce(x)
