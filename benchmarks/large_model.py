"""Runs and fine-tunes a Llama of 8B's shape on "vk", under the memory caps of a small card.

    python benchmarks/large_model.py [--gguf Q4_K_M [--llama-bench PATH]] [--parts eager compiled training] [--small]

The weights are random. By default they are bitsandbytes' NF4 with double quantization, and the embedding and the last
layer stay in bfloat16, as transformers leaves them. A GGUF file is written to a temporary folder, and takes 5 to 9 GB.

Decoding follows 2,048 tokens of context, with a 16-bit cache. Its time is the median of the gaps between the tokens of
transformers' `generate`. A cap counts all that the allocator holds, and passing it is an error. They suit 4 bits.
"""

import argparse
import gc
import statistics
import tempfile
import time
from itertools import pairwise
from pathlib import Path

import llama_cpp
import torch
import transformers
from torch import nn

import torch_vk  # noqa: F401

GIB = 1 << 30
RUNNING_CAP, TRAINING_CAP = 6.5 * GIB, 10 * GIB
LARGE = {
    "vocab_size": 128256,
    "hidden_size": 4096,
    "intermediate_size": 14336,
    "num_hidden_layers": 32,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
}
SMALL = dict(zip(LARGE, (128, 256, 256, 1, 2, 1), strict=True))


def cap_memory(size: float) -> None:
    gc.collect()
    torch.vk.synchronize()
    torch.vk.empty_cache()
    torch.vk.set_per_process_memory_fraction(min(size / torch.vk.mem_get_info()[1], 1.0))
    torch.vk.reset_peak_memory_stats()


def peak_memory() -> str:
    return f"peak {torch.vk.max_memory_allocated() / GIB:.2f} GiB, {torch.vk.max_memory_reserved() / GIB:.2f} reserved"


def seconds_of(function) -> float:
    torch.vk.synchronize()
    start = time.perf_counter()
    function()
    torch.vk.synchronize()
    return time.perf_counter() - start


def measure_bandwidth(size: int) -> float:
    """Bytes a second, read and written, in a copy too large for the cache."""
    source, target = torch.ones(2, size // 4, device="vk")
    return max(2 * size * 8 / seconds_of(lambda: [target.copy_(source) for _ in range(8)]) for _ in range(5))


def build_model(sizes: dict[str, int]) -> nn.Module:
    """Only one weight at a time exists in bfloat16."""
    import bitsandbytes

    config = transformers.LlamaConfig(**sizes, max_position_embeddings=8192, eos_token_id=None)
    with torch.device("meta"):
        model = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)
    for name, module in list(model.named_modules()):
        if not hasattr(module, "weight"):
            continue
        values = torch.empty_like(module.weight, device="vk")
        values.normal_(std=0.02) if values.dim() == 2 else values.fill_(1)
        if name.endswith("_proj"):
            layer = bitsandbytes.nn.LinearNF4(
                module.in_features, module.out_features, False, values.dtype, device="meta"
            )
            layer.weight = bitsandbytes.nn.Params4bit(values, quant_type="nf4", module=layer).to("vk")
            model.set_submodule(name, layer)
        else:
            module.weight = nn.Parameter(values, requires_grad=False)
    model.model.rotary_emb = type(model.model.rotary_emb)(config).to("vk")
    model.is_loaded_in_4bit = True  # peft asks.
    return model.eval()


def load_model(path: Path) -> nn.Module:
    options = {"gguf_file": path.name, "dtype": torch.bfloat16, "device_map": "vk"}
    return transformers.AutoModelForCausalLM.from_pretrained(path.parent, **options)


def bytes_read_for_a_token(model: nn.Module) -> int:
    weights = [getattr(each, "codes", each) for name, each in model.named_parameters() if "embed_tokens" not in name]
    states = [weight.quant_state for weight in weights if hasattr(weight, "quant_state")]
    return sum(weight.nbytes for weight in weights) + sum(s.absmax.nbytes + s.state2.absmax.nbytes for s in states)


class Clock:
    """A streamer, which `generate` hands the prompt and then each token, once that is on the host."""

    def __init__(self) -> None:
        self.times: list[float] = []

    def put(self, tokens: torch.Tensor) -> None:
        self.times.append(time.perf_counter())

    def end(self) -> None:
        self.prefill, *self.gaps = (later - earlier for earlier, later in pairwise(self.times))


def generate(model: nn.Module, context: int, tokens: int, **options) -> Clock:
    prompt = torch.randint(model.config.vocab_size, (1, context), device="vk")
    model.generate(
        prompt, max_new_tokens=tokens, do_sample=False, eos_token_id=None, streamer=(clock := Clock()), **options
    )
    return clock


def decoding_speed(clock: Clock, peers: dict[str, float]) -> str:
    speed = 1 / statistics.median(clock.gaps)
    return f"{speed:.1f} tokens/s" + "".join(f", {speed / theirs:.2f} of {name}" for name, theirs in peers.items())


def fine_tune(model: nn.Module, tokens: int) -> str:
    """As peft's guide has it, which turns all that is not quantized to float32."""
    import bitsandbytes
    import peft

    model = peft.prepare_model_for_kbit_training(model, gradient_checkpointing_kwargs={"use_reentrant": False})
    adapted = peft.get_peft_model(model, peft.LoraConfig(r=16, target_modules="all-linear")).train()
    optimizer = bitsandbytes.optim.AdamW8bit([weight for weight in adapted.parameters() if weight.requires_grad], 1e-4)
    text, losses = torch.randint(model.config.vocab_size, (1, tokens), device="vk"), []

    def step() -> None:
        with torch.autocast("vk", torch.bfloat16):
            loss = adapted(text, labels=text, use_cache=False).loss
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        losses.append(f"{loss.item():.3f}")

    seconds = min(seconds_of(step) for _ in range(3))
    return f"{seconds * 1e3:.0f} ms, {tokens / seconds:.0f} tokens/s, losses {' '.join(losses)}"


def main() -> None:
    parts = ["eager", "compiled", "training"]
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--gguf", choices=llama_cpp.FORMATS)
    parser.add_argument("--llama-bench", metavar="PATH", help="llama.cpp's, built with Vulkan")
    parser.add_argument("--parts", nargs="+", choices=parts, default=parts)
    parser.add_argument("--small", action="store_true", help="shrink everything, for a software driver")
    arguments = parser.parse_args()
    if arguments.llama_bench and not arguments.gguf:
        parser.error("--llama-bench needs --gguf")
    sizes = SMALL if arguments.small else LARGE
    context, tokens, trained_tokens = (16, 8, 8) if arguments.small else (2048, 48, 512)

    def report(part: str, result: str) -> None:
        print(f"{part:9}{result}; {peak_memory()}", flush=True)

    torch.manual_seed(0)
    bandwidth = measure_bandwidth(1 << 16 if arguments.small else GIB // 2)
    cap_memory(RUNNING_CAP)
    peers = {}
    with tempfile.TemporaryDirectory() as folder:
        if arguments.gguf:
            llama_cpp.write_file(path := Path(folder, "model.gguf"), list(sizes.values()), arguments.gguf)
        if arguments.llama_bench:
            peers["llama.cpp"] = llama_cpp.tokens_a_second(arguments.llama_bench, path, context, tokens)
        model = load_model(path) if arguments.gguf else build_model(sizes)
    size = bytes_read_for_a_token(model)
    peers["what the bandwidth allows"] = bandwidth / size
    print(torch.vk.get_device_name(), *(f"{name}: {speed:.1f} tokens/s" for name, speed in peers.items()), sep="; ")
    report("weights", f"a token reads {size / GIB:.2f} GiB, at {bandwidth / 1e9:.0f} GB/s")

    if "eager" in arguments.parts:
        cap_memory(RUNNING_CAP)
        generate(model, context, 2)
        clock = generate(model, context, tokens)
        report("eager", f"prefill {context / clock.prefill:.0f} tokens/s, decoding {decoding_speed(clock, peers)}")
    if "compiled" in arguments.parts:
        cap_memory(RUNNING_CAP)
        clock = generate(model, context, tokens, cache_implementation="static")
        report("compiled", f"decoding {decoding_speed(clock, peers)}, after {max(clock.gaps):.0f} s of compiling")
    if "training" in arguments.parts:
        cap_memory(TRAINING_CAP)
        report("training", f"a QLoRA step of {trained_tokens} tokens in {fine_tune(model, trained_tokens)}")


if __name__ == "__main__":
    main()
