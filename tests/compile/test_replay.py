"""`mode="reduce-overhead"` replays graphs, and never changes what a program computes."""

import copy
from unittest import mock

import pytest
import torch
import torch.nn.functional as F

from tests.compile.compare import assert_same
from tests.support import counting
from tests.support.memory import settle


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


def test_a_changed_input_that_has_moved_for_good_is_captured_again(replays):
    compiled, counts = replayed(lambda count: count.add_(1) * 2), [torch.zeros(3, device="vk") for _ in range(2)]
    for count in counts:
        assert [compiled(count)[0].item() for _ in range(4)] == [2, 4, 6, 8]
    assert [count.tolist() for count in counts] == [[4] * 3] * 2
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


def full(value, size=64):
    return torch.full((size,), float(value), device="vk")


def in_place_function():
    """Its results have never been held, so the next one lies in the graph's own memory."""
    compiled = replayed(lambda x: x + 1)
    for _ in range(3):
        compiled(full(0))
    return compiled


def read_on_a_side_stream(y):
    side = torch.vk.Stream()
    side.wait_stream(torch.vk.current_stream())
    with torch.vk.stream(side):
        z = y * 1
    y.record_stream(side)
    return lambda: (side.synchronize(), z)[1]


def read_in_a_graph(y):
    with torch.vk.graph(graph := torch.vk.Graph()):
        z = y * 1
    return lambda: (graph.replay(), z)[1]


def read_in_a_backward_pass(y):
    weight = torch.ones_like(y, requires_grad=True)
    loss = (weight * y).sum()
    return lambda: torch.autograd.grad(loss, weight)[0]


def read_by_a_pending_copy(y):
    host = y.to("cpu", non_blocking=True)
    return lambda: (torch.vk.synchronize(), host)[1]


def read_through_a_view(y):
    view, address = y[1:], y[1:].data_ptr()
    return lambda: view if view.data_ptr() == address else None


def read_through_the_storage(y):
    storage = y.untyped_storage()
    return lambda: full(0).set_(storage)


def test_a_result_is_not_overwritten_while_anything_can_read_it(replays):
    for start_reading in [value for name, value in globals().items() if name.startswith("read_")]:
        torch.compiler.reset()
        compiled = in_place_function()
        finish_reading = start_reading(compiled(full(10)))
        replays.reset_mock()
        later = [compiled(full(value)) for value in (100, 200)]
        assert replays.call_count == 2
        assert [each.unique().tolist() for each in (finish_reading(), *later)] == [[11], [101], [201]], start_reading


def test_the_usual_loop_captures_once_and_copies_only_what_is_held():
    compiled, x = replayed(lambda x: (x + 1, x * 2)), full(1)
    with mock.patch.object(torch.vk.Graph, "capture_end", autospec=True, side_effect=torch.vk.Graph.capture_end) as end:
        for _ in range(4):
            with counting() as counts:
                y = compiled(x)[0]
    assert (end.call_count, counts["dispatches"], y[0].item()) == (1, 2, 2)


@pytest.mark.parametrize("length", [4, 16])
def test_an_input_may_be_read_beyond_its_own_elements(replays, length):
    def function(x):
        return x.as_strided((4,), (3,)) + 0.5

    compiled, bases = replayed(function), [torch.arange(16.0, device="vk") + 100 * step for step in range(4)]
    assert_same([compiled(base[:length]) for base in bases], [function(base[:length]) for base in bases])
    assert replays.call_count == (3 if length == 16 else 0)


def test_a_view_of_an_input_that_moves_is_a_view_of_that_input(replays):
    compiled, table = replayed(lambda x: (x.t()[1:], x + 1)), torch.randn(5, 3, 4, device="vk")
    for x in table:
        view, total = compiled(x)
        assert_same([view, total, view.data_ptr()], [x.t()[1:], x + 1, x.t()[1:].data_ptr()])
    assert replays.call_count == 4


def test_inputs_may_come_to_share_memory_with_one_that_is_changed():
    def function(target, source):
        return target.mul_(2) + source

    def run(function):
        target, sources = full(1), [full(step) for step in range(4)]
        return [function(target, source) for source in [*sources, target, target, sources[0]]], target

    assert_same(run(replayed(function)), run(function))


def in_use():
    return settle(), torch.vk.memory_reserved()


def test_resetting_the_compiler_frees_captures_but_not_their_results():
    before = in_use()
    compiled = in_place_function()
    y = compiled(full(10))
    torch.compiler.reset()
    assert [compiled(full(value))[0].item() for value in range(3)] == [1, 2, 3]
    assert y[0].item() == 11
    del y
    torch.compiler.reset()
    assert in_use() == before


@pytest.mark.parametrize("autocast", [False, True])
def test_a_deleted_model_frees_its_memory(replays, autocast):
    before = in_use()
    for _ in range(2):
        model = torch.nn.Sequential(torch.nn.Linear(8, 8), torch.nn.Tanh(), torch.nn.Linear(8, 8)).to("vk")
        compiled = replayed(model)
        replays.reset_mock()
        for _ in range(4):
            with torch.autocast("vk", torch.bfloat16, enabled=autocast):
                compiled(torch.ones(2, 8, device="vk")).sum().backward()
        assert replays.call_count == 3 + 2
        replays.reset_mock()
        del model, compiled
        assert in_use() == before


def test_a_capture_keeps_no_input_alive():
    compiled, x = replayed(lambda x: x.sum()), full(1, 1 << 16)
    assert [compiled(x).item() for _ in range(3)] == [1 << 16] * 3
    before = settle()
    del x
    assert before - torch.vk.memory_allocated() == 4 << 16


def test_a_capture_passes_on_the_error_of_an_earlier_kernel(replays):
    compiled, x = replayed(lambda x: x + 1), full(1)
    compiled(x)
    torch.tensor([7], device="vk") // torch.tensor([0], device="vk")
    with pytest.raises(RuntimeError, match="ZeroDivision"):
        compiled(x)
    assert (compiled(x)[0].item(), replays.call_count) == (2, 1)


HOST_SCALE = torch.ones(())


@torch.library.custom_op("replay_test::from_the_host", mutates_args=())
def from_the_host(x: torch.Tensor, draws: bool) -> torch.Tensor:
    return x * (torch.rand([]) if draws else HOST_SCALE)


from_the_host.register_fake(lambda x, draws: torch.empty_like(x))


@pytest.mark.parametrize("draws", [False, True])
def test_a_custom_operator_may_draw_or_read_on_the_host(draws):
    def run(function):
        torch.manual_seed(1)
        return [(HOST_SCALE.fill_(step // 3), function(full(1), draws))[1] for step in range(5)]

    assert_same(run(replayed(lambda x, draws: from_the_host(x, draws) + 1)), run(lambda *a: from_the_host(*a) + 1))


def test_a_users_capture_sees_the_cpu_scalar_of_a_compiled_function():
    compiled, x, scale = torch.compile(lambda x, scale: x * scale + 1), full(1), torch.tensor(2.0)
    compiled(x, scale)
    with torch.vk.graph(graph := torch.vk.Graph()):
        y = compiled(x, scale)
    graph.replay()
    assert y[0].item() == 3
    scale += 1
    with pytest.raises(RuntimeError, match="CPU scalar"):
        graph.replay()


def test_a_users_capture_sees_the_rate_of_a_compiled_optimizer():
    weight = full(1).requires_grad_()
    weight.grad = full(1)
    optimizer = torch.optim.SGD([weight], lr=0.25)
    step = torch.compile(lambda: optimizer.step())
    step()
    with torch.vk.graph(graph := torch.vk.Graph()):
        step()
    graph.replay()
    assert weight[0].item() == 0.5
    optimizer.param_groups[0]["lr"] = 0.5
    with pytest.raises(RuntimeError, match="'lr' has changed"):
        graph.replay()
