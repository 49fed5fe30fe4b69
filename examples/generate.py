"""Streams a language model's answer from the "vk" device, and reports its speed."""

import argparse
import time

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer, PreTrainedTokenizerBase, TextStreamer

import torch_vk  # noqa: F401  Needed only beside CUDA; elsewhere `import torch` loads it.


class TimedStreamer(TextStreamer):
    """Prints the text as it comes. `times` holds when the prompt arrived, and then each new token."""

    def __init__(self, tokenizer: PreTrainedTokenizerBase) -> None:
        super().__init__(tokenizer, skip_prompt=True, skip_special_tokens=True)
        self.times: list[float] = []

    def put(self, value: torch.Tensor) -> None:
        self.times.append(time.perf_counter())
        super().put(value)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter)
    parser.add_argument("prompt", nargs="?", default="Why is the sky blue?", help="what to answer or continue")
    parser.add_argument(
        "--model", default="HuggingFaceTB/SmolLM2-135M-Instruct", help="a Hugging Face name or a folder"
    )
    parser.add_argument("--tokens", type=int, default=64, help="the most to generate")
    parser.add_argument("--temperature", type=float, default=0.0, help="0 always takes the likeliest token")
    parser.add_argument("--device", default="vk", help="where to run")
    arguments = parser.parse_args()
    if arguments.tokens < 1 or arguments.temperature < 0 or not arguments.prompt:
        parser.error("the prompt must not be empty, --tokens must be positive and --temperature must not be negative")

    try:
        tokenizer = AutoTokenizer.from_pretrained(arguments.model)
        model = AutoModelForCausalLM.from_pretrained(arguments.model).to(arguments.device)
    except (OSError, ValueError) as error:
        parser.exit(1, f"Cannot load {arguments.model}: {error}\n")
    if tokenizer.chat_template:
        chat = [{"role": "user", "content": arguments.prompt}]
        inputs = tokenizer.apply_chat_template(chat, add_generation_prompt=True, return_dict=True, return_tensors="pt")
    else:
        inputs = tokenizer(arguments.prompt, return_tensors="pt")

    print(f"{arguments.model} on {model.device}\n> {arguments.prompt}", flush=True)
    streamer = TimedStreamer(tokenizer)
    sampling = (
        {"do_sample": True, "temperature": arguments.temperature} if arguments.temperature else {"do_sample": False}
    )
    model.generate(**inputs.to(model.device), max_new_tokens=arguments.tokens, streamer=streamer, **sampling)

    # The first token reads the prompt, and the first two compile the kernels that are not cached yet.
    start, first, *later = streamer.times
    speed = f", then {(len(later) - 1) / (later[-1] - later[0]):.1f} tokens/s" if len(later) > 1 else ""
    print(f"\n{len(later) + 1} tokens: the first after {first - start:.2f} s{speed}")


if __name__ == "__main__":
    main()
