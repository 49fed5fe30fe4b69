"""Times Stable Diffusion 1.5 on "vk" and on CUDA, on one card, each held to 4 GiB, and prints CUDA's time over ours.

    python benchmarks/stable_diffusion.py [--profile] [--device vk] [--peer cuda]

One run is a 512 x 512 image in float16 from 20 guided steps, with the text encoder and the safety checker. The weights
are random, and the same on both sides. Each side has a process of its own, the two take turns, and each time is a
mean. A ratio counts only if the two images agree.
"""

import argparse
import multiprocessing
import os
import statistics
import time
from concurrent.futures import ProcessPoolExecutor
from functools import cache

import torch
from torch import nn
from torch.profiler import ProfilerActivity, profile
from workloads import noise

FLOOR, CAP_BYTES = 0.6, 4 << 30
STEPS, REPEATS = 20, 3
TOLERANCE = 0.05  # Of the image's contrast.


def fill(model: nn.Module, source: torch.Tensor) -> None:
    """Scales `source`'s normal values so that activations keep their size from layer to layer."""
    for module in model.modules():
        for name, empty in list(module.named_parameters(recurse=False)):
            start = int(torch.randint(len(source) - empty.numel(), ()))
            values = source[start : start + empty.numel()].view(empty.shape)
            values = values * empty[0].numel() ** -0.5 if empty.dim() > 1 else values * 0.02 + ("weight" in name)
            setattr(module, name, nn.Parameter(values, requires_grad=False))


def make_pipeline(device: str, dtype: torch.dtype = torch.float16, small: bool = False):
    """`small=True` shrinks it so that a software driver can check it against the CPU."""
    import diffusers
    import tokenizers
    import transformers
    from accelerate import init_empty_weights
    from diffusers.pipelines.stable_diffusion import StableDiffusionSafetyChecker

    def encoder(width: int, layers: int, heads: int) -> dict[str, int]:
        width, layers, heads = (16, 1, 2) if small else (width, layers, heads)
        sizes = {"hidden_size": width, "intermediate_size": 4 * width}
        return sizes | {"num_hidden_layers": layers, "num_attention_heads": heads}

    text, vision = encoder(768, 12, 12), encoder(1024, 24, 16) | {"patch_size": 112 if small else 14}
    unet = {"sample_size": 64}  # The other defaults are this model's.
    vae = {"block_out_channels": (128, 256, 512, 512), "layers_per_block": 2}
    if small:
        vae = {"block_out_channels": (16, 16), "layers_per_block": 1, "norm_num_groups": 4}
        blocks = {"down_block_types": ["CrossAttnDownBlock2D"] * 2, "up_block_types": ["CrossAttnUpBlock2D"] * 2}
        unet = vae | blocks | {"sample_size": 4, "attention_head_dim": 2}
    levels = len(vae["block_out_channels"])
    vae |= {"down_block_types": ["DownEncoderBlock2D"] * levels, "up_block_types": ["UpDecoderBlock2D"] * levels}
    clip = transformers.CLIPConfig(vision_config=vision, projection_dim=768)
    with init_empty_weights(include_buffers=False):
        models = {
            "text_encoder": transformers.CLIPTextModel(transformers.CLIPTextConfig(**text)),
            "unet": diffusers.UNet2DConditionModel(cross_attention_dim=text["hidden_size"], **unet),
            "vae": diffusers.AutoencoderKL(**vae),
            "safety_checker": StableDiffusionSafetyChecker(clip),
        }
    torch.manual_seed(0)
    source = noise([2 * max(p.numel() for model in models.values() for p in model.parameters())], device, dtype)
    for model in models.values():
        fill(model.eval(), source)

    words = tokenizers.Tokenizer(tokenizers.models.WordLevel({"<pad>": 0, "astronaut": 1}, unk_token="<pad>"))
    betas = {"beta_start": 0.00085, "beta_end": 0.012, "beta_schedule": "scaled_linear"}
    pipeline = diffusers.StableDiffusionPipeline(
        tokenizer=transformers.PreTrainedTokenizerFast(tokenizer_object=words, pad_token="<pad>", model_max_length=77),
        scheduler=diffusers.PNDMScheduler(skip_prk_steps=True, steps_offset=1, **betas),
        feature_extractor=transformers.CLIPImageProcessor(),
        **models,
    )
    pipeline.set_progress_bar_config(disable=True)
    return pipeline.to(device)


def draw(pipeline, steps: int = STEPS) -> torch.Tensor:
    generator = torch.Generator().manual_seed(0)
    return pipeline("astronaut", num_inference_steps=steps, generator=generator, output_type="pt").images.cpu().float()


@cache
def capped_pipeline(device: str):
    if device == "vk":
        import torch_vk  # noqa: F401
    module = torch.get_device_module(device)
    module.set_per_process_memory_fraction(min(1.0, CAP_BYTES / module.get_device_properties().total_memory))
    return make_pipeline(device)


def warm_up(device: str, offload: bool) -> None:
    if offload:
        capped_pipeline(device).enable_model_cpu_offload(device=device)
    draw(capped_pipeline(device), steps=4)
    torch.get_device_module(device).empty_cache()


def measure(device: str) -> tuple[float, int, object]:
    """Seconds, the most memory held from the driver, and the image."""
    module = torch.get_device_module(device)
    module.reset_peak_memory_stats()
    start = time.perf_counter()
    image = draw(capped_pipeline(device))
    return time.perf_counter() - start, module.max_memory_reserved(), image.numpy()


def profile_table(device: str) -> str:
    on_device = ProfilerActivity.PrivateUse1 if device == "vk" else ProfilerActivity.CUDA
    with profile(activities=[ProfilerActivity.CPU, on_device], record_shapes=True) as profiler:
        draw(capped_pipeline(device), steps=1)
    options = {"sort_by": "self_device_time_total", "max_name_column_width": 45, "max_shapes_column_width": 75}
    return "\n".join(profiler.key_averages(shapes).table(row_limit=45, **options) for shapes in (False, True))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--profile", action="store_true", help="also list the kernels of an image from one step")
    parser.add_argument("--device", default="vk")
    parser.add_argument("--peer", default="cuda")
    args = parser.parse_args()

    os.environ["TORCH_DEVICE_BACKEND_AUTOLOAD"] = "0"  # The peer's process must not load our device.
    sides = [(ProcessPoolExecutor(1, multiprocessing.get_context("spawn")), side) for side in (args.device, args.peer)]
    short = False
    for offload in (False, True):
        for started in [pool.submit(warm_up, device, offload) for pool, device in sides]:
            started.result()
        turns = [[pool.submit(measure, device).result() for pool, device in sides] for _ in range(REPEATS)]
        ours, peer = (statistics.fmean(run[0] for run in runs) for runs in zip(*turns, strict=True))
        (_, held, image), (_, peer_held, expected) = turns[-1]
        error = (image - expected).std() / expected.std()
        ratio = peer / ours if error <= TOLERANCE else 0.0
        print(
            f"{'CPU offload' if offload else 'on the GPU':12} {ratio:4.2f}x (floor {FLOOR}) {ours:6.3f} s, peer "
            f"{peer:6.3f} s; {held / 2**30:.2f} GiB, peer {peer_held / 2**30:.2f} GiB; images differ by {error:.2%}",
            flush=True,
        )
        short |= ratio < FLOOR
        if args.profile and not offload:
            for pool, device in sides:
                print(device, pool.submit(profile_table, device).result(), sep="\n", flush=True)
    for pool, _ in sides:
        pool.shutdown()
    return short


if __name__ == "__main__":
    raise SystemExit(main())
