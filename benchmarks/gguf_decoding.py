"""Decodes from a GGUF file on "vk", beside llama.cpp's Vulkan backend if its `llama-bench` is given.

    python benchmarks/gguf_decoding.py [--llama-bench PATH] [--format Q4_K_M] [--parts eager compiled] [--small]

The file is a Llama of 8B's shape with random weights, and is written to a temporary folder: it takes 5 to 9 GB. Both
sides decode 64 tokens after 2,048 of context, with a 16-bit cache. Ours is transformers' whole `generate`, which also
chooses each token, and its time is the median of the gaps between tokens. Memory is all that the allocator held.
"""

import argparse
import functools
import json
import statistics
import subprocess
import tempfile
import time
from itertools import pairwise
from pathlib import Path

import gguf
import numpy as np
import torch
import transformers

import torch_vk  # noqa: F401

FLOOR = 0.7  # Of llama.cpp's speed.
LARGE = {
    "vocab_size": 128256,
    "embedding_length": 4096,
    "feed_forward_length": 14336,
    "block_count": 32,
    "attention.head_count": 32,
    "attention.head_count_kv": 8,
}
SMALL = dict(zip(LARGE, (128, 256, 256, 2, 2, 1), strict=True))
# The float16 fields of a block, by their offsets. With random bytes for the rest, they give small weights around zero.
SCALES = {
    "Q8_0": {0: 3e-4},
    "Q4_0": {0: 4e-3},
    "Q4_K": {0: 1e-4, 2: 7.5e-4},
    "Q5_K": {0: 7e-5, 2: 1e-3},
    "Q6_K": {208: 2e-5},
}


@functools.cache
def random_matrix(format: str, rows: int, columns: int) -> np.ndarray:
    values, size = gguf.GGML_QUANT_SIZES[gguf.GGMLQuantizationType[format]]
    words = np.random.default_rng(0).integers(2**64, size=rows * columns // values * size // 8, dtype=np.uint64)
    blocks = words.view(np.float16).reshape(-1, size // 2)
    for offset, scale in SCALES[format].items():
        blocks[:, offset // 2] = scale
    return blocks.view(np.uint8).reshape(rows, -1)


def write_file(path: Path, sizes: dict[str, int], format: str) -> None:
    """As llama.cpp's "_M" files do, this gives six bits to the last matrix, and to two more in half of the layers."""
    vocabulary, width, inner, layers, heads, shared_heads = sizes.values()
    usual, finer = format.removesuffix("_M"), "Q6_K" if format.endswith("_M") else format
    writer = gguf.GGUFWriter(path, "llama")
    for key, value in (sizes | {"context_length": 8192}).items():
        writer.add_uint32(f"llama.{key}", value)
    writer.add_layer_norm_rms_eps(1e-5)
    writer.add_tokenizer_model("none")

    def add(name: str, format: str, rows: int, columns: int) -> None:
        kind = gguf.GGMLQuantizationType[format]
        writer.add_tensor(f"{name}.weight", random_matrix(format, rows, columns), raw_dtype=kind)

    add("token_embd", usual, vocabulary, width)
    add("output", finer, vocabulary, width)
    writer.add_tensor("output_norm.weight", ones := np.ones(width, np.float32))
    for layer in range(layers):
        sensitive = finer if layer % 2 else usual
        add(f"blk.{layer}.attn_q", usual, width, width)
        add(f"blk.{layer}.attn_k", usual, width // heads * shared_heads, width)
        add(f"blk.{layer}.attn_v", sensitive, width // heads * shared_heads, width)
        add(f"blk.{layer}.attn_output", usual, width, width)
        add(f"blk.{layer}.ffn_gate", usual, inner, width)
        add(f"blk.{layer}.ffn_up", usual, inner, width)
        add(f"blk.{layer}.ffn_down", sensitive, width, inner)
        writer.add_tensor(f"blk.{layer}.attn_norm.weight", ones)
        writer.add_tensor(f"blk.{layer}.ffn_norm.weight", ones)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def time_llama_cpp(program: str, path: Path, context: int, tokens: int) -> float:
    """Tokens a second in its best run, with or without flash attention. It prints why if it fails."""
    options = f"-ngl 99 -fa 0,1 -p 0 -n {tokens} -d {context} -r 2 -o json".split()
    runs = json.loads(subprocess.run([program, "-m", path, *options], stdout=subprocess.PIPE, check=True).stdout)
    if "Vulkan" not in runs[0]["backends"] or not runs[0]["gpu_info"]:
        raise SystemExit(f"{program} found no Vulkan device")
    speed = max(speed for run in runs for speed in run["samples_ts"])
    print(f"llama.cpp {speed:.1f} tokens/s, build {runs[0]['build_number']} on {runs[0]['gpu_info']}", flush=True)
    return speed


class Clock:
    """A streamer, which `generate` hands the prompt and then each token, once that is on the host."""

    def __init__(self) -> None:
        self.times: list[float] = []

    def put(self, tokens: torch.Tensor) -> None:
        self.times.append(time.perf_counter())

    def end(self) -> None:
        _, *self.gaps = (later - earlier for earlier, later in pairwise(self.times))


def load(path: Path) -> torch.nn.Module:
    options = {"gguf_file": path.name, "dtype": torch.bfloat16, "device_map": "vk"}
    return transformers.AutoModelForCausalLM.from_pretrained(path.parent, **options)


def time_generate(model: torch.nn.Module, part: str, context: int, tokens: int) -> float:
    torch.vk.empty_cache()
    torch.vk.reset_peak_memory_stats()
    prompt, clock = torch.randint(model.config.vocab_size, (1, context), device="vk"), Clock()
    options = {"max_new_tokens": tokens, "eos_token_id": None, "do_sample": False, "streamer": clock}
    model.generate(prompt, cache_implementation="static" if part == "compiled" else None, **options)
    speed, memory = 1 / statistics.median(clock.gaps), torch.vk.max_memory_reserved() / 2**30
    print(
        f"{part:10}{speed:.1f} tokens/s in {memory:.2f} GiB; the longest wait was {max(clock.gaps):.1f} s", flush=True
    )
    return speed


def main() -> None:
    parts = ["eager", "compiled"]
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--llama-bench", metavar="PATH")
    parser.add_argument("--format", choices=["Q8_0", "Q4_0", "Q4_K_M", "Q5_K_M", "Q6_K"], default="Q4_K_M")
    parser.add_argument("--parts", nargs="+", choices=parts, default=parts)
    parser.add_argument("--small", action="store_true", help="shrink everything, for a software driver")
    arguments = parser.parse_args()
    context, tokens = (16, 8) if arguments.small else (2048, 64)

    with tempfile.TemporaryDirectory() as folder:
        write_file(path := Path(folder, "model.gguf"), SMALL if arguments.small else LARGE, arguments.format)
        print(f"{arguments.format}, {path.stat().st_size / 2**30:.2f} GiB, on {torch.vk.get_device_name()}", flush=True)
        theirs = arguments.llama_bench and time_llama_cpp(arguments.llama_bench, path, context, tokens)
        model = load(path)
        ours = max(time_generate(model, part, context, tokens) for part in arguments.parts)
    if theirs:
        print(f"{ours / theirs:.2f} of llama.cpp's speed; the floor is {FLOOR}")
        raise SystemExit(ours < FLOOR * theirs)


if __name__ == "__main__":
    main()
