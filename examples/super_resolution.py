"""Trains a small network to double the size of photographs, and compares it with plain bilinear upsampling.

It learns from the photographs that scikit-image ships, or from your own with --images.
"""

import argparse
import importlib.resources
import statistics
import sys
import time
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image, ImageDraw, ImageOps
from torch import nn
from tqdm import trange

import torch_vk  # noqa: F401  Needed only beside CUDA; elsewhere `import torch` loads it.

SCALE = 2
PATCH = 24  # The side of a training patch, in small pixels.
BATCH = 8
# These two bound the memory and the time that a folder of camera files takes.
LONGEST_SIDE = 1024
MOST_PICTURES = 100
BUNDLED = ["astronaut.png", "coffee.png", "motorcycle_left.png", "rocket.jpg", "camera.png", "chelsea.png"]

Pair = tuple[torch.Tensor, torch.Tensor]  # A picture shrunk by SCALE and the original, each [3, height, width].


def bilinear(small: torch.Tensor) -> torch.Tensor:
    return F.interpolate(small, scale_factor=SCALE, mode="bilinear")


class Upscaler(nn.Module):
    """Predicts the detail that bilinear upsampling misses."""

    def __init__(self, width: int = 16) -> None:
        super().__init__()
        self.features = nn.Sequential(
            nn.Conv2d(3, width, 3, padding=1), nn.ReLU(), nn.Conv2d(width, width, 3, padding=1), nn.ReLU()
        )
        self.pixels = nn.Sequential(nn.Linear(width, 2 * width), nn.ReLU(), nn.Linear(2 * width, 3 * SCALE**2))
        nn.init.zeros_(self.pixels[-1].weight)
        nn.init.zeros_(self.pixels[-1].bias)

    def forward(self, small: torch.Tensor) -> torch.Tensor:
        # Brightness would swamp the edges and slow SGD down, so the network sees only local contrast.
        contrast = small - F.avg_pool2d(small, 3, stride=1, padding=1, count_include_pad=False)
        features = self.features(32 * contrast)
        detail = self.pixels(features.movedim(1, -1)).movedim(-1, 1)
        return bilinear(small) + F.pixel_shuffle(detail, SCALE) / 8


def read_picture(path: Path) -> Pair:
    with Image.open(path) as file:
        picture = ImageOps.exif_transpose(file)
    if picture.mode.startswith("I"):  # 16-bit grey, which `convert` would clip.
        picture = Image.fromarray((np.array(picture) >> 8).astype(np.uint8))
    picture = picture.convert("RGB")
    picture.thumbnail((LONGEST_SIDE, LONGEST_SIDE))
    if min(picture.size) < SCALE * PATCH:
        raise ValueError(f"it is {picture.width} x {picture.height}, and each side needs {SCALE * PATCH} pixels")
    width, height = picture.width // SCALE, picture.height // SCALE
    picture = picture.crop((0, 0, width * SCALE, height * SCALE))
    small, large = (torch.from_numpy(np.array(p)) for p in (picture.resize((width, height)), picture))
    return small.movedim(-1, 0) / 255, large.movedim(-1, 0) / 255


def find_pictures(folder: Path | None) -> list[Path]:
    if folder is None:
        return [Path(str(importlib.resources.files("skimage") / "data" / name)) for name in BUNDLED]
    try:
        paths = sorted(path for path in folder.iterdir() if path.suffix.lower() in Image.registered_extensions())
    except OSError as error:
        sys.exit(f"Cannot read the folder {folder}: {error.strerror}.")
    if len(paths) > MOST_PICTURES:
        print(f"Using the first {MOST_PICTURES} of {len(paths)} pictures.")
    return paths[:MOST_PICTURES]


def load_pictures(folder: Path | None) -> tuple[list[Pair], dict[str, Pair]]:
    """The pictures to train on, and by name the ones held out: every fifth."""
    pictures = {}
    for path in find_pictures(folder):
        try:
            pictures[path.name] = read_picture(path)
        except (OSError, ValueError, Image.DecompressionBombError) as error:
            print(f"Skipping {path.name}: {error}.", file=sys.stderr)
    if len(pictures) < 2:
        sys.exit(f"Found {len(pictures)} usable pictures in {folder}. It takes two: one to train on and one to test.")
    held_out = {name: pictures.pop(name) for name in list(pictures)[::5]}
    return list(pictures.values()), held_out


def random_patch(pictures: list[Pair]) -> Pair:
    small, large = pictures[torch.randint(len(pictures), ())]
    y, x = (int(torch.randint(side - PATCH + 1, ())) for side in small.shape[1:])
    return (
        small.narrow(1, y, PATCH).narrow(2, x, PATCH),
        large.narrow(1, y * SCALE, PATCH * SCALE).narrow(2, x * SCALE, PATCH * SCALE),
    )


def train(model: nn.Module, pictures: list[Pair], steps: int, device: str) -> None:
    optimizer = torch.optim.SGD(model.parameters(), lr=1.0, momentum=0.9, fused=True)
    schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 1.0, 0.0, steps)
    for step in (progress := trange(steps, desc="Training", unit="step")):
        patches = [random_patch(pictures) for _ in range(BATCH)]
        small, large = (torch.stack(side).to(device) for side in zip(*patches, strict=True))
        optimizer.zero_grad()
        loss = F.l1_loss(model(small), large)
        loss.backward()
        optimizer.step()
        schedule.step()
        if step % 20 == 0 or step == steps - 1:  # Reading the loss waits for the device.
            progress.set_postfix(loss=f"{loss.item():.4f}", refresh=False)


def psnr(picture: torch.Tensor, original: torch.Tensor) -> float:
    return -10 * F.mse_loss(picture.clamp(0, 1), original).log10().item()


@torch.no_grad()
def evaluate(model: nn.Module, pictures: dict[str, Pair], device: str) -> dict[str, torch.Tensor]:
    """Prints a table of PSNR, and returns the three versions of the first picture."""
    rows, shown = {}, {}
    for name, pair in pictures.items():
        small, large = (picture[None].to(device) for picture in pair)
        versions = {"bilinear": bilinear(small), "network": model(small), "original": large}
        rows[name] = psnr(versions["bilinear"], large), psnr(versions["network"], large)
        shown = shown or versions
    rows["mean"] = tuple(statistics.mean(column) for column in zip(*rows.values(), strict=True))
    print(f"\n{'Held-out PSNR, dB':24} {'bilinear':>9} {'network':>9} {'gain':>7}")
    for name, (before, after) in rows.items():
        print(f"{name:24} {before:9.2f} {after:9.2f} {after - before:+7.2f}")
    return shown


def save_comparison(versions: dict[str, torch.Tensor], path: Path) -> None:
    """A column for each version: the whole picture, and below it the middle, magnified."""
    height, width = versions["original"].shape[2:]
    sheet = Image.new("RGB", (width * len(versions), 2 * height))
    for column, (label, version) in enumerate(versions.items()):
        picture = Image.fromarray(version[0].clamp(0, 1).mul(255).round().byte().movedim(0, -1).cpu().numpy())
        middle = (width * 3 // 8, height * 3 // 8, width * 5 // 8, height * 5 // 8)
        sheet.paste(picture, (column * width, 0))
        sheet.paste(picture.resize(picture.size, Image.Resampling.NEAREST, middle), (column * width, height))
        ImageDraw.Draw(sheet).text((column * width + 8, 4), label, font_size=24, stroke_width=2, stroke_fill="black")
    sheet.save(path, "PNG")


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--images", type=Path, metavar="DIR", help="a folder of your own photographs")
    parser.add_argument("--output", type=Path, default=Path("super_resolution.png"), help="the PNG to write")
    parser.add_argument("--steps", type=int, default=500, help="training steps (default: %(default)s)")
    parser.add_argument("--device", default="vk", help="default: %(default)s")
    options = parser.parse_args(arguments)
    if options.steps < 1:
        parser.error("--steps must be at least 1")
    if options.output.is_dir() or not options.output.parent.is_dir():
        parser.error(f"--output must name a file in a folder that exists, not {options.output}")

    training, held_out = load_pictures(options.images)
    torch.manual_seed(0)
    model = Upscaler().to(options.device)
    name = torch.vk.get_device_name() if options.device == "vk" else options.device
    print(f"Training on {name}, with {len(training)} pictures and {len(held_out)} more held out.", flush=True)
    start = time.perf_counter()
    train(model, training, options.steps, options.device)
    print(f"Trained in {time.perf_counter() - start:.1f} s.")
    save_comparison(evaluate(model, held_out, options.device), options.output)
    print(f"\nWrote {options.output}")


if __name__ == "__main__":
    main()
