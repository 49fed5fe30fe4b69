"""Seeded random programs that replay, against the same programs in eager mode. A failure prints the program.

A program calls one function many times. Between the calls it keeps and drops results, reads them late from side
streams and graphs, moves and aliases inputs, and changes sizes and a CPU scalar. All values are small whole numbers,
so every comparison is exact.
"""

import random

import pytest
import torch

STATEMENTS = [
    "y = y + x",
    "y = y * 2 - weight",
    "y = y.flip(0) + 1",
    "y = y - y.amax(1, keepdim=True)",
    "y = y @ weight.expand(4, 4)",
    "y = y.cumsum(1)",
    "y = y + x.size(0)",
    "y = y + state[0]",
    "state[1:].add_(1)",
    "state.t()[2].copy_(y.amax() % 7)",
    "y[:, ::2].neg_()",
    "y.t()[1].add_(x[:, 0])",
    "y = y + x.as_strided((4,), (2,))",
]
RESULTS = ["y", "y[1:]", "y.t()", "y.sum(0)", "x[:, 1]", "state[1]", "y > 3", "x"]


def pytest_generate_tests(metafunc):
    metafunc.parametrize("seed", range(200 if metafunc.config.getoption("--full") else 4))


def random_function(choose):
    lines = ["y = x + 1", *choose.choices(STATEMENTS, k=choose.randint(2, 5))]
    if choose.random() < 0.2:
        lines.append("y = y * scale")
    lines += ["y = y % 11", f"return y, {', '.join(choose.sample(RESULTS, 2))}"]
    print(source := "\n    ".join(["def function(x, weight, state, scale):", *lines]))
    exec(source, namespace := {})
    return namespace["function"], "y = y * scale" in lines


def read_on_a_side_stream(value):
    side = torch.vk.Stream()
    side.wait_stream(torch.vk.current_stream())
    with torch.vk.stream(side):
        copy = value.clone()
    value.record_stream(side)
    return lambda: (side.synchronize(), copy)[1]


def read_in_a_graph(value):
    with torch.vk.graph(graph := torch.vk.Graph()):
        copy = value.clone()
    return lambda: (graph.replay(), copy)[1]


def read_by_a_pending_copy(value):
    copy = value.to("cpu", non_blocking=True)
    return lambda: (torch.vk.synchronize(), copy)[1]


def keep_a_view(value):
    view = value[1:]
    return lambda: view


READERS = [read_on_a_side_stream, read_in_a_graph, read_by_a_pending_copy, keep_a_view]


def whole_numbers(choose, *sizes):
    return torch.randint(5, sizes, generator=torch.Generator().manual_seed(choose.getrandbits(32))).float().vk()


def call_many_times(function, seed, lengths):
    choose, seen, readers = random.Random(seed), [], []
    table, weight, state = whole_numbers(choose, 40, 4), whole_numbers(choose, 4), whole_numbers(choose, 3, 4)
    x, scale = whole_numbers(choose, lengths[0], 4), torch.tensor(1.0)
    for _ in range(24):
        results = function(x, weight, state, scale)
        seen += [result.tolist() for result in results]
        match choose.randrange(14):
            case 0:
                x = whole_numbers(choose, choose.choice(lengths), 4)
            case 1:
                x = table[choose.randrange(30) :][: choose.choice(lengths)]
            case 2:
                x = results[0].contiguous()
            case 3:
                x.add_(1)
            case 4:
                weight = whole_numbers(choose, 4)
            case 5:
                state = state.clone()
            case 6:
                scale += 1
            case 7:
                results[0].add_(1)
                seen += [result.tolist() for result in results]
            case 8 | 9:
                readers.append(choose.choice(READERS)(results[0]))
        if choose.random() < 0.9:
            del results
    return seen, [read().tolist() for read in readers], state.tolist()


def test_a_compiled_function_that_replays(seed):
    choose = random.Random(seed)
    (function, _), lengths = random_function(choose), choose.choice([[5], [5, 6, 7]])
    compiled = torch.compile(function, mode="reduce-overhead", dynamic=len(lengths) > 1)
    assert call_many_times(compiled, seed, lengths) == call_many_times(function, seed, lengths)


@pytest.mark.parametrize("compiles", [False, True])
def test_a_graph_replays_or_says_that_its_scalar_has_changed(seed, compiles):
    choose = random.Random(-seed - 1)
    (function, reads_scale), scale = random_function(choose), torch.tensor(1.0)
    ours = [whole_numbers(choose, *sizes) for sizes in [(5, 4), (4,), (3, 4)]]
    eager = [value.clone() for value in ours]
    step = function
    if compiles:
        step = torch.compile(function, mode="reduce-overhead")
        step(*[value.clone() for value in ours], scale)

    def capture():
        with torch.vk.graph(graph := torch.vk.Graph()):
            return graph, step(*ours, scale)

    graph, results = capture()
    for _ in range(12):
        place = choose.randrange(3)
        eager[place].copy_(ours[place].copy_(whole_numbers(choose, *ours[place].shape)))
        if choose.random() < 0.2:
            scale += 1
            if reads_scale:
                with pytest.raises(RuntimeError, match="CPU scalar"):
                    graph.replay()
                graph, results = capture()
        stream = choose.choice([torch.vk.current_stream(), torch.vk.Stream()])
        stream.wait_stream(torch.vk.current_stream())
        with torch.vk.stream(stream):
            graph.replay()
        torch.vk.current_stream().wait_stream(stream)
        torch.testing.assert_close([results, ours], [function(*eager, scale), eager], rtol=0, atol=0)
