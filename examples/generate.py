"""Streams a language model's answer from the "vk" device, and reports its speed and memory."""

import argparse
import statistics
import time
from itertools import pairwise
from pathlib import Path
from typing import Any

import torch
from transformers import (
    AutoConfig,
    AutoModelForCausalLM,
    AutoTokenizer,
    BitsAndBytesConfig,
    PreTrainedTokenizerBase,
    TextStreamer,
)

import torch_vk  # noqa: F401  Needed only beside CUDA; elsewhere `import torch` loads it.


class TimedStreamer(TextStreamer):
    """Prints the text as it comes. `times` holds when the prompt arrived, and then each new token."""

    def __init__(self, tokenizer: PreTrainedTokenizerBase) -> None:
        super().__init__(tokenizer, skip_prompt=True, skip_special_tokens=True)
        self.times: list[float] = []

    def put(self, value: torch.Tensor) -> None:
        self.times.append(time.perf_counter())
        super().put(value)


def load(name: str, bits: int | None, device: str) -> tuple[Any, PreTrainedTokenizerBase]:
    """Each weight goes straight to the device, packed if it is to be, so the whole model never exists expanded."""
    if name.endswith(".gguf"):
        source = {"pretrained_model_name_or_path": Path(name).parent.as_posix(), "gguf_file": Path(name).name}
        options: dict[str, Any] = {"dtype": torch.bfloat16}
    else:
        source, options = {"pretrained_model_name_or_path": name}, {}
    if bits:
        dtype = torch.float16 if AutoConfig.from_pretrained(name).dtype == torch.float16 else torch.bfloat16
        config = BitsAndBytesConfig(
            load_in_8bit=bits == 8,
            load_in_4bit=bits == 4,
            bnb_4bit_quant_type="nf4",
            bnb_4bit_use_double_quant=True,
            bnb_4bit_compute_dtype=dtype,
        )
        options = {"dtype": dtype, "quantization_config": config}
    tokenizer = AutoTokenizer.from_pretrained(**source)
    return AutoModelForCausalLM.from_pretrained(**source, **options, device_map=device), tokenizer


def report(times: list[float], device: torch.device) -> str:
    """The first tokens read the prompt and compile the kernels, so the speed is that of the median token."""
    first, *gaps = (later - earlier for earlier, later in pairwise(times))
    text = f"{len(gaps) + 1} tokens: the first after {first:.2f} s"
    if len(gaps) > 1:
        text += f", then {1 / statistics.median(gaps):.1f} tokens/s"
    if device.type == "vk":
        sizes = (
            torch.vk.memory_allocated(device),
            torch.vk.max_memory_reserved(device),
            torch.vk.mem_get_info(device)[1],
        )
        text += "\nMemory: {:.2f} GiB for the model, {:.2f} at most, of {:.2f}".format(*(s / 2**30 for s in sizes))
    return text


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter)
    parser.add_argument("prompt", nargs="?", default="Why is the sky blue?", help="what to answer or continue")
    parser.add_argument(
        "--model",
        default="HuggingFaceTB/SmolLM2-135M-Instruct",
        help="a Hugging Face name or a folder, or a GGUF file in either, as in owner/name/file.gguf",
    )
    parser.add_argument("--bits", type=int, choices=[4, 8], help="quantize the weights as they load")
    parser.add_argument("--tokens", type=int, default=64, help="the most to generate")
    parser.add_argument("--temperature", type=float, default=0.0, help="0 always takes the likeliest token")
    parser.add_argument("--device", default="vk", help="where to run")
    parser.add_argument("--compile", action="store_true", help="compile a token's step: start later, and go faster")
    arguments = parser.parse_args()
    if arguments.tokens < 1 or arguments.temperature < 0 or not arguments.prompt:
        parser.error("the prompt must not be empty, --tokens must be positive and --temperature must not be negative")
    if arguments.bits and arguments.model.endswith(".gguf"):
        parser.error("a GGUF file has its own number of bits, so leave out --bits")

    try:
        model, tokenizer = load(arguments.model, arguments.bits, arguments.device)
    except (OSError, ValueError, ImportError) as error:
        parser.exit(1, f"Cannot load {arguments.model}: {error}\n")
    except torch.OutOfMemoryError as error:
        parser.exit(1, f"{arguments.model} does not fit. Try fewer --bits, or a smaller model. {error}\n")
    if tokenizer.chat_template:
        chat = [{"role": "user", "content": arguments.prompt}]
        inputs = tokenizer.apply_chat_template(chat, add_generation_prompt=True, return_dict=True, return_tensors="pt")
    else:
        inputs = tokenizer(arguments.prompt, return_tensors="pt")

    options: dict[str, Any] = {"max_new_tokens": arguments.tokens, "do_sample": arguments.temperature > 0}
    if arguments.temperature:
        options["temperature"] = arguments.temperature
    if arguments.compile:
        options["cache_implementation"] = "static"  # With it, `generate` compiles a token's step and replays it.

    print(f"{arguments.model} on {model.device}\n> {arguments.prompt}", flush=True)
    streamer = TimedStreamer(tokenizer)
    model.generate(**inputs.to(model.device), streamer=streamer, **options)
    print(f"\n{report(streamer.times, model.device)}")


if __name__ == "__main__":
    main()
