"""`mode="reduce-overhead"` replays graphs, and never changes what a program computes."""

import copy
from unittest import mock

import pytest
import torch
import torch.nn.functional as F

from tests.compile.compare import assert_same


@pytest.fixture
def replays():
    with mock.patch.object(torch.vk.Graph, "replay", autospec=True, side_effect=torch.vk.Graph.replay) as replay:
        yield replay


def replayed(function, **options):
    return torch.compile(function, mode="reduce-overhead", fullgraph=True, **options)


def test_results_outlive_later_calls(replays):
    def function(x, weight):
        y = (x @ weight).relu()
        return y, y[1], weight.t()

    compiled, weight = replayed(function), torch.randn(8, 8, device="vk")
    inputs = [torch.randn(4, 8, device="vk") for _ in range(5)]
    results = [compiled(x, weight) for x in inputs]
    assert replays.call_count == 4
    assert_same(results, [function(x, weight) for x in inputs])
    y, row, transposed = results[2]
    assert y[1].data_ptr() == row.data_ptr()
    assert transposed.data_ptr() == weight.data_ptr()


def test_a_result_can_be_the_next_input_and_an_input_can_move_or_change(replays):
    def function(x, weight, count):
        count += 1
        return (x * weight).sin() + count

    def run(function):
        x, weight, counts = torch.ones(9, device="vk"), torch.ones(9, device="vk"), torch.zeros(2, device="vk")
        for step in range(8):
            weight = weight * 2 if step == 4 else weight
            x = function(x, weight, counts[int(step == 6)])
        return x, counts

    with torch.inference_mode():
        assert_same(run(replayed(function)), run(function))
    assert replays.call_count == 6


def test_each_size_has_its_own_graph_and_each_replay_its_own_random_numbers(replays):
    compiled = replayed(lambda x: F.dropout(x, 0.5) * x.size(0), dynamic=True)
    results = [compiled(torch.ones(size, device="vk")) for size in (64, 80) * 3]
    assert replays.call_count == 4
    assert [result.unique().tolist() for result in results] == [[0, 128], [0, 160]] * 3
    assert len({tuple(result.tolist()) for result in results}) == 6


def test_training_replays_both_passes(replays):
    def train(model, forward):
        optimizer, losses = torch.optim.SGD(model.parameters(), lr=0.1), []
        for step, x in enumerate(batches):
            # Gradients accumulate over two steps, and late on two forward passes precede their backward ones.
            loss = forward(x).square().mean() + (forward(-x).mean() if step == 5 else 0)
            loss.backward()
            losses.append(loss.detach())
            if step % 2:
                optimizer.step()
                optimizer.zero_grad()
        return losses, model.state_dict()

    layers = torch.nn.Linear(8, 16, bias=False), torch.nn.BatchNorm1d(16), torch.nn.Tanh(), torch.nn.Linear(16, 2)
    model, batches = torch.nn.Sequential(*layers).to("vk"), torch.randn(8, 6, 8, device="vk")
    twin = copy.deepcopy(model)
    assert_same(train(twin, replayed(twin)), train(model, model))
    assert replays.call_count == 8 + 7


def test_a_graph_that_reads_on_the_host_runs_without_replay(replays):
    compiled = replayed(lambda x: x[x > 0] * 2)
    for count in (1, 2, 3):
        assert compiled(torch.arange(4.0, device="vk") - 3 + count).numel() == count
    assert replays.call_count == 0


def test_a_number_on_the_cpu_is_read_at_every_call():
    compiled, x = replayed(lambda x, scale: x * scale), torch.ones(2, device="vk")
    scale = torch.tensor(0.0)
    assert [compiled(x, scale.add_(1))[0].item() for _ in range(4)] == [1, 2, 3, 4]


def test_a_users_capture_can_hold_a_replaying_function(replays):
    compiled, x, graph = replayed(lambda x: x.exp()), torch.zeros(4, device="vk"), torch.vk.Graph()
    compiled(x), compiled(x)
    with torch.vk.graph(graph):
        y = compiled(x)
    x += 1
    graph.replay()
    assert_same(y, x.exp())
