"""Capturing work into a graph, and replaying it."""

import copy
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.checkpoint import checkpoint

from tests.support import counting
from tests.support.memory import settle

MIB = 1 << 20


def capture(function, **options):
    graph = torch.vk.Graph()
    with torch.vk.graph(graph, **options):
        result = function()
    return graph, result


def test_capturing_runs_nothing_and_each_replay_runs_it_all():
    x = torch.zeros(4, device="vk")
    with counting() as counts:
        graph, y = capture(lambda: x.add_(1) * 2)
    assert (counts["dispatches"], x.tolist()) == (0, [0] * 4)
    with counting() as counts:
        graph.replay()
        graph.replay()
    assert (counts["dispatches"], counts["submits"], y.tolist()) == (4, 2, [4] * 4)


def test_replays_keep_their_place_among_other_work_and_on_any_stream():
    x = torch.zeros(1000, device="vk")
    graph, y = capture(lambda: x + 1)
    for stream in [torch.vk.Stream(), torch.vk.Stream(), torch.vk.current_stream()] * 15:
        stream.wait_stream(torch.vk.current_stream())
        with torch.vk.stream(stream):
            x.add_(1)
            graph.replay()
            x.copy_(y)
        torch.vk.current_stream().wait_stream(stream)
    assert x.tolist() == [90] * 1000


def test_a_graph_longer_than_one_submission_and_an_empty_one():
    x = torch.zeros(4, device="vk")
    long, _ = capture(lambda: [x.add_(1) for _ in range(1100)])
    empty, _ = capture(lambda: None)
    for graph in (long, empty, long):
        graph.replay()
    assert x.tolist() == [2200] * 4


def test_independent_chains_share_their_barriers():
    inputs = [torch.full((4,), float(value), device="vk") for value in range(8)]
    graph, results = capture(lambda: [x + 1 + 1 + 1 for x in inputs])
    with counting() as counts:
        graph.replay()
    assert (counts["dispatches"], counts["barriers"]) == (24, 3)
    assert [result[0].item() for result in results] == list(range(3, 11))


def test_a_replay_touches_no_memory_that_others_were_given():
    inputs = [torch.ones(MIB, device="vk")]
    graph, y = capture(lambda: inputs[0] * 2 + 1)
    inputs.clear()
    torch.vk.empty_cache()
    others = [torch.full((MIB,), 7.0, device="vk") for _ in range(4)]
    graph.replay()
    assert y.eq(3).all()
    assert all(other.eq(7).all() for other in others)


@pytest.mark.parametrize("by_handle", [False, True])
def test_graphs_share_a_pool_which_is_freed_with_the_last(by_handle):
    x = torch.ones(5 * MIB, device="vk")
    (x + 1).sum()
    settle()
    before = torch.vk.memory_reserved()
    handle = torch.vk.graph_pool_handle() if by_handle else None
    first, a = capture(lambda: (x + 1).max(), pool=handle)
    alone = torch.vk.memory_reserved()
    second, b = capture(lambda: (x + 2).max(), pool=handle or first.pool())
    assert torch.vk.memory_reserved() == alone > before
    first.replay()
    first.reset()
    torch.vk.empty_cache()
    second.replay()
    del second
    assert (a.item(), b.item()) == (2, 3)
    del a, b
    torch.vk.empty_cache()
    assert torch.vk.memory_reserved() == before


def test_host_data_is_copied_at_the_capture_unless_it_is_pinned_and_non_blocking():
    plain, source, target = torch.ones(3), torch.ones(3).pin_memory(), torch.zeros(3).pin_memory()
    graph, _ = capture(lambda: target.copy_(plain.vk() + source.vk(non_blocking=True), non_blocking=True))
    for value in (5, 6):
        source.fill_(value)
        torch.zeros(3, device="vk").add_(torch.full((3,), 9.0).vk())  # Would reuse the staging memory.
        graph.replay()
        torch.vk.synchronize()
        assert target.tolist() == [value + 1] * 3


def test_queued_replays_draw_what_eager_calls_would():
    own = torch.Generator("vk")
    ones = torch.ones(1, 1, 16, 8, device="vk")

    def draw():
        attended = F.scaled_dot_product_attention(ones, ones, ones, dropout_p=0.5)
        return torch.cat([torch.rand(8, device="vk"), torch.rand(8, device="vk", generator=own), attended.flatten()])

    def seed():
        torch.manual_seed(1)
        own.manual_seed(2)

    seed()
    expected = torch.stack([draw() for _ in range(5)])
    seed()
    graph, drawn = capture(draw)
    actual = [(graph.replay(), drawn.clone())[1] for _ in range(4)]
    assert torch.equal(torch.stack([*actual, draw()]), expected)
    seed()
    graph.replay()
    assert torch.equal(drawn, expected[0])


OPTIMIZERS = {
    "sgd": lambda parameters: torch.optim.SGD(parameters, lr=0.1, momentum=0.9),
    "fused": lambda parameters: torch.optim.AdamW(parameters, lr=0.1, fused=True, capturable=True),
    "capturable": lambda parameters: torch.optim.Adam(parameters, lr=0.1, capturable=True),
}


@pytest.mark.parametrize("name", OPTIMIZERS)
def test_a_captured_training_step_repeats_the_eager_one(name):
    x = torch.randn(8, 4, device="vk")
    original = nn.Sequential(nn.Linear(4, 8), nn.Dropout(), nn.Linear(8, 4)).vk()

    def train(captured):
        torch.manual_seed(1)
        model = copy.deepcopy(original)
        optimizer = OPTIMIZERS[name](model.parameters())

        def step():
            optimizer.zero_grad()
            loss = checkpoint(model, x, use_reentrant=False).square().mean()
            loss.backward()
            optimizer.step()
            return loss

        torch.vk.synchronize()
        with torch.vk.Stream():
            first = step()  # While this lives, gradients are accumulated on that stream, which must join the capture.
        torch.vk.synchronize()
        again = capture(step)[0].replay if captured else step
        for _ in range(3):
            again()
        return first, *model.parameters()

    torch.testing.assert_close(train(captured=True), train(captured=False), rtol=0, atol=0)


@pytest.mark.parametrize(("capturable", "message"), [(False, "capturable=True"), (True, "one step before")])
def test_an_optimizer_that_would_replay_wrongly_is_refused(capturable, message):
    parameter = nn.Parameter(torch.ones(2, device="vk"))
    parameter.grad = torch.ones(2, device="vk")
    optimizer = torch.optim.AdamW([parameter], fused=True, capturable=capturable)
    with pytest.raises(RuntimeError, match=message):
        capture(optimizer.step)
    assert not optimizer.state


def test_a_stream_that_waits_for_the_capture_joins_it():
    x, side = torch.zeros(4, device="vk"), torch.vk.Stream()

    def fork_and_join():
        side.wait_stream(torch.vk.current_stream())
        with torch.vk.stream(side):
            assert torch.vk.is_current_stream_capturing()
            x.add_(1)
        torch.vk.current_stream().wait_stream(side)
        return x * 2

    graph, y = capture(fork_and_join)
    with torch.vk.stream(side):
        assert not torch.vk.is_current_stream_capturing()
    graph.replay()
    assert y.tolist() == [2] * 4


@pytest.mark.parametrize(
    "stream", [lambda: None, torch.vk.default_stream, torch.vk.Stream], ids=["own", "default", "pooled"]
)
def test_a_capture_takes_no_work_of_another_thread(stream):
    streams = [torch.vk.default_stream(), *(torch.vk.Stream() for _ in range(32))]
    ours, theirs = torch.zeros(1, device="vk"), torch.zeros(1, device="vk", requires_grad=True)
    torch.vk.synchronize()

    def work(capturing):
        for each in [*streams, capturing]:
            with torch.vk.stream(each):
                assert not torch.vk.is_current_stream_capturing()
                theirs.detach().add_(torch.autograd.grad(theirs.sum(), theirs)[0])
                each.synchronize()
        return theirs.item()

    with ThreadPoolExecutor(1) as other:
        graph, (_, seen) = capture(
            lambda: (ours.add_(1), other.submit(work, torch.vk.current_stream()).result()), stream=stream()
        )
    graph.replay()
    graph.replay()
    assert (ours.item(), seen, theirs.item()) == (2, 34, 34)


def test_two_threads_capture_one_stream_at_once():
    in_step = threading.Barrier(2, timeout=60)

    def train(rate):
        weight = torch.ones(2, device="vk", requires_grad=True)
        optimizer = torch.optim.SGD([weight], lr=rate)

        def step():
            in_step.wait()
            weight.sum().backward()
            in_step.wait()
            optimizer.step()
            in_step.wait()

        return capture(step)[0], optimizer, weight

    with ThreadPoolExecutor(2) as threads:
        (first, optimizer, a), (second, _, b) = threads.map(train, [0.25, 2.0])
    first.replay()
    assert (a.tolist(), b.tolist()) == ([0.75] * 2, [1] * 2)
    optimizer.param_groups[0]["lr"] = 0
    second.replay()
    assert (a.tolist(), b.tolist()) == ([0.75] * 2, [-1] * 2)


def test_each_replay_raises_its_index_error():
    table, index = torch.arange(3.0, device="vk"), torch.tensor([1]).vk()
    graph, picked = capture(lambda: table[index])
    for bad in (3, 9):
        index.fill_(bad)
        graph.replay()
        with pytest.raises(IndexError, match=f"index {bad} is out of bounds"):
            picked.item()
    index.fill_(2)
    graph.replay()
    assert picked.item() == 2


IMPOSSIBLE = {
    "item": lambda x: x[0].item(),
    "nonzero": lambda x: x.nonzero(),
    "synchronize": lambda x: torch.vk.synchronize(),
    "stream": lambda x: torch.vk.current_stream().synchronize(),
    "query": lambda x: torch.vk.current_stream().query(),
    "event": lambda x: torch.vk.current_stream().record_event().synchronize(),
    "seed": lambda x: torch.vk.manual_seed(0),
    "nested": lambda x: torch.vk.Graph().capture_begin(),
}


@pytest.mark.parametrize("name", IMPOSSIBLE)
def test_what_a_capture_cannot_do_is_an_error_that_loses_nothing(name):
    x, graph = torch.ones(2, device="vk"), torch.vk.Graph()
    with pytest.raises(RuntimeError, match="captur"), torch.vk.graph(graph):
        IMPOSSIBLE[name](x.add_(1))
    with pytest.raises(RuntimeError, match="no finished capture"):
        graph.replay()
    with torch.vk.graph(graph):
        x.add_(2)
    graph.replay()
    assert x.tolist() == [3, 3]


def test_a_graph_captures_again_only_after_a_reset():
    graph, _ = capture(lambda: None)
    with pytest.raises(RuntimeError, match=r"reset\(\)"):
        graph.capture_begin()
    graph.reset()
    graph.capture_begin()
    del graph
    assert not torch.vk.is_current_stream_capturing()


def test_a_profile_and_a_dump_name_the_kernels(tmp_path):
    x = torch.zeros(4, device="vk")
    graph, _ = capture(lambda: x.add_(1))
    activities = [torch.profiler.ProfilerActivity.CPU, torch.profiler.ProfilerActivity.PrivateUse1]
    with torch.profiler.profile(activities=activities) as profiler:
        graph.replay()
    assert any(event.name.startswith("vk::add") for event in profiler.events())
    assert x.tolist() == [1] * 4
    graph.debug_dump(tmp_path / "graph.txt")
    assert (tmp_path / "graph.txt").read_text().startswith("wave 0, command 0: add")


@pytest.mark.skipif(not hasattr(torch.accelerator, "Graph"), reason="came with PyTorch 2.12")
def test_the_accelerator_graph():
    x, stream, graph = torch.zeros(4, device="vk"), torch.Stream(), torch.accelerator.Graph()
    with stream, graph:
        assert stream.is_capturing()
        x += 1
    graph.replay()
    graph.replay()
    assert (x.tolist(), stream.is_capturing()) == ([2] * 4, False)
