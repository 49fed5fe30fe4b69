"""Draws a picture with Stable Diffusion on the "vk" device. Version 1.5 fits a 4 GiB card."""

import argparse
import time
from pathlib import Path

import torch
from diffusers import DiffusionPipeline

import torch_vk  # noqa: F401  Needed only beside CUDA; elsewhere `import torch` loads it.


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter)
    parser.add_argument("prompt", nargs="?", default="a photograph of a lighthouse at dawn", help="what to draw")
    parser.add_argument(
        "--model", default="stable-diffusion-v1-5/stable-diffusion-v1-5", help="a Hugging Face name or a folder"
    )
    parser.add_argument("--steps", type=int, default=20, help="how many times to denoise")
    parser.add_argument("--seed", type=int, default=0, help="another one gives another picture")
    parser.add_argument(
        "--offload", choices=["model", "layer"], help="keep the weights on the host, and move in one of these at a time"
    )
    parser.add_argument("--output", type=Path, default=Path("picture.png"), help="the file to write")
    arguments = parser.parse_args()
    if arguments.steps < 1:
        parser.error("--steps must be positive")
    if arguments.output.suffix.lower() not in (".png", ".jpg", ".jpeg") or not arguments.output.parent.is_dir():
        parser.error("--output must be a .png or .jpg file in a folder that exists")

    try:
        pipeline = DiffusionPipeline.from_pretrained(arguments.model, torch_dtype=torch.float16)
    except (OSError, ValueError) as error:
        parser.exit(1, f"Cannot load {arguments.model}: {error}\n")
    place = {"model": pipeline.enable_model_cpu_offload, "layer": pipeline.enable_sequential_cpu_offload}
    place.get(arguments.offload, pipeline.to)(device="vk")

    start = time.perf_counter()
    generator = torch.Generator().manual_seed(arguments.seed)  # On the CPU, so that every device starts alike.
    pipeline(arguments.prompt, num_inference_steps=arguments.steps, generator=generator).images[0].save(
        arguments.output
    )
    seconds, held = time.perf_counter() - start, torch.vk.max_memory_reserved() / 2**30
    print(f"Wrote {arguments.output} in {seconds:.1f} s, with at most {held:.2f} GiB on {torch.vk.get_device_name()}")


if __name__ == "__main__":
    main()
