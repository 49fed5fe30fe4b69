"""Times products with packed weights beside the same product in bfloat16, and int4 beside CUDA's.

    python benchmarks/quantized.py [PATTERN] [--peer cuda]

PATTERN is a regular expression on the formats' names. Each case takes enough weights in turn to defeat the cache, and
is replayed from a graph, so that the time is the device's. No product reads another's result, so on "vk" small ones may
overlap, as a layer's queries, keys and values do. large_model.py times products that wait for each other.
"""

import argparse
import multiprocessing
import os
import re
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial

import torch
import torch.nn.functional as F
from speed import BF16, time_step

Product = Callable[[torch.Tensor], torch.Tensor]
SHAPES = [(28672, 8192), (4096, 4096)]
ROWS = [1, 4, 16, 512]
WEIGHTS_IN_TURN = 1 << 29  # Values in all. In four bits they still take five times an H100's cache.
# A block's bytes and values.
GGUF = {"q8_0": (34, 32), "q4_0": (18, 32), "q4_k": (144, 256), "q5_k": (176, 256), "q6_k": (210, 256)}
FORMATS = ["int4", "nf4", "nf4 double", "q4_0", "q4_k", "q5_k", "q6_k", "int8", "float8_e4m3fn", "q8_0"]


def random_bytes(device: str, *shape: int) -> torch.Tensor:
    """Each under 64, so that any of them is a finite float8, and any pair a finite float16."""
    return torch.randint(64, shape, dtype=torch.uint8, device=device)


def random_product(name: str, outputs: int, inputs: int, device: str) -> Product:
    def floats(*shape: int) -> torch.Tensor:
        return torch.randn(shape, device=device)

    def packed(codes: torch.Tensor, scales: list[torch.Tensor], format: str = name, block_size: int = 0) -> Product:
        return lambda x: torch.ops.torch_vk.packed_linear(x, codes, scales, format, None, block_size)

    if name == "bfloat16":
        return partial(F.linear, weight=floats(outputs, inputs).to(BF16))
    if name in GGUF:
        size, values = GGUF[name]
        return packed(random_bytes(device, outputs, inputs // values * size), [])
    if name in ("int8", "float8_e4m3fn"):
        return packed(random_bytes(device, outputs, inputs), [floats(outputs)])
    codes = torch.randint(256, (outputs, inputs // 2), dtype=torch.uint8, device=device)
    if name == "int4":
        weight, scales = torch._convert_weight_to_int4pack(codes, 8), floats(inputs // 128, outputs, 2).to(BF16)
        return lambda x: torch._weight_int4pack_mm(x, weight, 128, scales)
    blocks = outputs * inputs // 64
    doubly = [random_bytes(device, blocks), floats(256), floats(blocks // 256), floats(1)]
    return packed(codes, [floats(16), *([floats(blocks)] if name == "nf4" else doubly)], "table4", 64)


def replayed(products: list[Product], x: torch.Tensor) -> float:
    """Seconds for each product."""
    module = torch.get_device_module(x.device)

    def step() -> None:
        for product in products:
            product(x)

    step()
    graph = torch.vk.Graph() if x.device.type == "vk" else torch.cuda.CUDAGraph()
    with module.graph(graph):
        step()
    return time_step(graph.replay, module.synchronize, seconds=0.01) / len(products)


def measure(device: str, names: list[str]) -> dict[tuple[str, int, int], float]:
    if device == "vk":
        import torch_vk  # noqa: F401
    times = {}
    for outputs, inputs in SHAPES:
        for name in names:
            count = -(-WEIGHTS_IN_TURN // (outputs * inputs))
            products = [random_product(name, outputs, inputs, device) for _ in range(count)]
            for rows in ROWS:
                x = torch.randn(rows, inputs, device=device, dtype=BF16)
                times[name, outputs, rows] = replayed(products * max(1, 16 // count), x)
    return times


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("pattern", nargs="?", default="")
    parser.add_argument("--peer", default="cuda", help='"none" leaves it out')
    args = parser.parse_args()

    names = [name for name in FORMATS if re.search(args.pattern, name)]
    os.environ["TORCH_DEVICE_BACKEND_AUTOLOAD"] = "0"  # the peer's process must not load our device
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1) as pool:
        ours = pool.submit(measure, "vk", ["bfloat16", *names]).result()
        peer = pool.submit(measure, args.peer, ["int4"]).result() if "int4" in names and args.peer != "none" else {}

    for outputs, inputs in SHAPES:
        print(f"{f'{outputs} x {inputs}':16}" + "".join(f"{f'{rows} rows':>18}" for rows in ROWS))
        lines = [(name, name, ours, "bfloat16") for name in ["bfloat16", *names]]
        for label, name, others, other in lines + ([(f"int4 over {args.peer}", "int4", peer, "int4")] if peer else []):
            cells = [(ours[name, outputs, rows], others[other, outputs, rows]) for rows in ROWS]
            print(f"{label:16}" + "".join(f"{time * 1e6:9.1f} us {beside / time:4.2f}x" for time, beside in cells))


if __name__ == "__main__":
    main()
