"""Random programs of views, copies and in-place operators give the CPU's bits.

A program never waits before its end, so a missing barrier or an early reuse of memory changes its result. That takes a
real GPU and `--full`, whose buffers are large enough for kernels to overlap. A failure prints the program.
"""

import math
import random
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

BUFFERS = 6


class Writer:
    """Writes statements over the flat buffers `b[0]`, `b[1]`... Integers wrap alike everywhere, so all is exact."""

    def __init__(self, seed, size):
        self.random, self.size = random.Random(seed), size

    def shape(self):
        """Small or large, with room for a view of it to have gaps in half a buffer."""
        volume = self.random.choice([8, self.size // 256, self.size // 32, self.size // 32])
        cuts = sorted(self.random.random() for _ in range(self.random.randint(0, 2)))
        sizes = [int(volume ** (end - start)) for start, end in zip([0, *cuts], [*cuts, 1], strict=True)]
        return [size // 4 * 4 or size for size in sizes] if self.random.random() < 0.5 else sizes

    def view(self, buffer, half, shape):
        """An expression for a view of that shape within one half of a buffer."""
        order, plain = list(range(len(shape))), self.random.random() < 0.4
        if not plain:
            self.random.shuffle(order)
        steps = [1 if plain else self.random.choice([1, 1, 2]) for _ in shape]
        outer = [shape[dim] * step for dim, step in zip(order, steps, strict=True)]
        room = self.size // 2 - math.prod(outer)
        start = half * self.size // 2 + self.random.choice([0, 0, 1, 16, self.random.randint(0, room)])
        slices = ", ".join(f"::{step}" for step in steps)
        back = [order.index(dim) for dim in range(len(shape))]
        return f"b[{buffer}][{start}:{start + math.prod(outer)}].view({outer})[{slices}].permute({back})"

    def statement(self):
        choose, shape = self.random.choice, self.shape()
        target, source, other = self.random.sample([(buffer, half) for buffer in range(BUFFERS) for half in (0, 1)], 3)
        x, y, z = (self.view(*place, shape) for place in (target, source, other))
        dim, number, length = self.random.randrange(len(shape)), self.random.randint(1, 99), math.prod(shape)
        apart = choose([buffer for buffer in range(BUFFERS) if buffer != target[0]])
        return choose(
            [
                f"{x}.copy_({y})",
                f"{x}.copy_({y}.long())",
                f"{x}.fill_({number})",
                f"{x}.add_({y})",
                f"{x}.add_({y}.narrow({dim}, 0, 1))",
                f"{x}.mul_({2 * number + 1})",
                f"torch.bitwise_xor({y}, {z}, out={x})",
                f"{x}.add_(({y} + {z}).flip({dim}))",
                f"{x}.add_({y}.sum({dim}, keepdim=True, dtype=torch.int32))",
                f"{x}.copy_(torch.cat([{y}, {z}], {dim}).narrow({dim}, {shape[dim] // 2}, {shape[dim]}))",
                f"b[{target[0]}].index_add_(0, b[{apart}][:{length}] & {self.size - 1}, b[{apart}][-{length}:])",
                f"b[{target[0]}] = b[{apart}] + b[{target[0]}]",
                f"b[{target[0]}].add_(b[{apart}])",
                f"{x}.copy_(torch.arange({number}, {number + length}, dtype=torch.int32).view({shape}))",
                f"b[{apart}].copy_(pinned(torch.arange({self.size}, dtype=torch.int32)), non_blocking=True)",
                f"seen.append(pinned(torch.zeros({shape}).int()).copy_({y}, non_blocking=True))",
                f"seen.append(pinned(torch.zeros({self.size}).int()).copy_(b[{apart}], non_blocking=True))",
                "change_stream(b)",
            ]
        )


def change_stream(buffers):
    stream = torch.vk.Stream()
    stream.wait_stream(torch.vk.current_stream())
    for buffer in buffers:
        buffer.record_stream(stream)
    torch.vk.set_stream(stream)


def check_program(seed, size, length, stream, captured=False, changes_streams=True):
    writer = Writer(seed, size)
    statements = [writer.statement() for _ in range(length)]
    if captured:  # A replay must find its buffers where the last one left them.
        statements = [line for line in statements if "] = " not in line]
    text = "\n".join(statements)
    program = compile(text, f"<program {seed}>", "exec")
    start = torch.randint(1 << 30, (BUFFERS, size), dtype=torch.int32, generator=torch.Generator().manual_seed(seed))

    theirs = {"torch": torch, "b": [row.clone() for row in start], "seen": [], "pinned": torch.clone}
    for _ in range(1 + captured):
        theirs["seen"].clear()
        exec(program, theirs | {"change_stream": lambda _: None})

    with torch.vk.stream(stream):
        ours = {"torch": torch, "b": [row.vk() for row in start], "seen": [], "pinned": torch.Tensor.pin_memory}
        ours["change_stream"] = change_stream if changes_streams else lambda _: None
        if captured:
            graph = torch.vk.Graph()
            with torch.vk.graph(graph):
                exec(program, ours)
            graph.replay()
            graph.replay()
        else:
            exec(program, ours)
        results = [buffer.cpu() for buffer in ours["b"]] + ours["seen"]
    for actual, expected in zip(results, theirs["b"] + theirs["seen"], strict=True):
        assert torch.equal(actual, expected), f"program {seed}, on buffers of {size} elements:\n{text}"


@pytest.fixture
def scale(request):
    """The number of programs, and the size of their buffers."""
    if not request.config.getoption("--full"):
        return 8, 1 << 12
    return (48, 1 << 14) if torch.vk.get_device_properties().kind == "software" else (48, 1 << 21)


@pytest.mark.parametrize("captured", [False, True], ids=["eager", "captured"])
def test_random_programs_match_the_cpu(captured, scale):
    count, size = scale
    for seed in range(count):
        check_program(seed, size, 100, torch.vk.current_stream(), captured)


@pytest.mark.parametrize("streams", ["shared", "separate", "changing"])
def test_eight_threads_run_random_programs_at_once(streams, scale):
    count, size = scale
    shared = torch.vk.Stream()

    def run(seed):
        stream = shared if streams == "shared" else torch.vk.Stream()
        check_program(seed, size, 100, stream, changes_streams=streams == "changing")

    with ThreadPoolExecutor(8) as threads:
        list(threads.map(run, range(count)))
