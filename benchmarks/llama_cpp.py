"""A Llama with random weights as a GGUF file, and how fast llama.cpp's Vulkan backend decodes from it."""

import functools
import json
import subprocess
from pathlib import Path

import gguf
import numpy as np

FORMATS = ["Q8_0", "Q4_0", "Q4_K_M", "Q5_K_M", "Q6_K"]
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


def write_file(path: Path, sizes: list[int], format: str) -> None:
    """As llama.cpp's "_M" files do, this gives six bits to the last matrix, and to two more in half of the layers."""
    vocabulary, width, inner, layers, heads, shared_heads = sizes
    keys = ["vocab_size", "embedding_length", "feed_forward_length", "block_count", "attention.head_count"]
    metadata = dict(zip([*keys, "attention.head_count_kv", "context_length"], [*sizes, 8192], strict=True))
    usual, finer = format.removesuffix("_M"), "Q6_K" if format.endswith("_M") else format
    writer = gguf.GGUFWriter(path, "llama")
    for key, value in metadata.items():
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


def tokens_a_second(program: str, path: Path, context: int, tokens: int) -> float:
    """Tokens a second in its best run, with or without flash attention. It prints why if it fails."""
    options = f"-ngl 99 -fa 0,1 -p 0 -n {tokens} -d {context} -r 2 -o json".split()
    runs = json.loads(subprocess.run([program, "-m", path, *options], stdout=subprocess.PIPE, check=True).stdout)
    if "Vulkan" not in runs[0]["backends"] or not runs[0]["gpu_info"]:
        raise SystemExit(f"{program} found no Vulkan device")
    return max(speed for run in runs for speed in run["samples_ts"])
