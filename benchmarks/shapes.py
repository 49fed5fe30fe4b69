"""Times products, convolutions and attention at shapes that speed.py lacks, with its method and its options.

python benchmarks/shapes.py [PATTERN] [--device vk] [--peer cuda] [--json FILE]
"""

from functools import partial

import torch
import torch.nn.functional as F
from speed import BF16, F16, NHWC, Case, Shape, both, compare, forward
from workloads import Step

FLOORS = {"float32": (0.0, 0.9), "lowered": (0.0, 0.5), "grouped": (0.7, 0.7), "attention": (0.45, 0.45)}


def at_precision(case: Case, lowered: bool) -> Case:
    """By default CUDA's convolutions are lowered, and ours are not."""

    def build(device: str) -> Step:
        torch.backends.cudnn.allow_tf32 = lowered
        torch.set_float32_matmul_precision("high" if lowered else "highest")
        return case(device)

    return build


def products() -> dict[str, Case]:
    table = {
        f"rows/{rows}x28672x8192": forward(F.linear, (rows, 8192), (28672, 8192), dtype=BF16)
        for rows in (1, 5, 16, 32, 64, 128, 512)
    }
    table["rows/one, weight by columns"] = forward(torch.mm, (1, 8192), (8192, 28672), dtype=F16)
    table["small/6144 of 49x49x32"] = forward(torch.bmm, (6144, 49, 32), (6144, 32, 49), dtype=F16)
    return table | both("small/rank 16", F.linear, (4096, 2048), (16, 2048), dtype=BF16)


def attention() -> dict[str, Case]:
    attend = F.scaled_dot_product_attention
    cache = [(4, 8, 32768, 128)] * 2
    return both("attention/f32 512x64", attend, *[(16, 12, 512, 64)] * 3) | {
        "attention/f16 4096x40": forward(attend, *[(8, 8, 4096, 40)] * 3, dtype=F16),
        "attention/f16 16384x512": forward(attend, *[(1, 1, 16384, 512)] * 3, dtype=F16),
        "attention/causal 2048x256": forward(partial(attend, is_causal=True), *[(4, 8, 2048, 256)] * 3, dtype=BF16),
        "attention/decode 32768": forward(partial(attend, enable_gqa=True), (4, 32, 1, 128), *cache, dtype=BF16),
    }


def convolutions() -> dict[str, Case]:
    def layer(
        name: str, image: Shape, features: int, window: int, stride: int = 1, groups: int = 1, **options: object
    ) -> dict[str, Case]:
        convolve = partial(F.conv2d, stride=stride, padding=window // 2, groups=groups)
        return both(name, convolve, image, (features, image[1] // groups, window, window), **options)

    table = layer("half/stem nchw", (128, 3, 224, 224), 64, 7, stride=2, dtype=F16)
    table |= layer("half/stride 2 nhwc", (128, 256, 28, 28), 256, 3, stride=2, dtype=BF16, layout=NHWC)
    upsample = partial(F.conv_transpose2d, stride=2, padding=1)
    table["half/transposed"] = forward(upsample, (64, 256, 32, 32), (256, 128, 4, 4), dtype=F16)
    table |= layer("grouped/depthwise 7x7 nhwc", (64, 96, 56, 56), 96, 7, groups=96, dtype=BF16, layout=NHWC)
    table |= layer("grouped/depthwise 5x5 nchw", (128, 240, 28, 28), 240, 5, groups=240, dtype=F16)
    table |= layer("grouped/32 groups nhwc", (64, 256, 28, 28), 256, 3, groups=32, dtype=BF16, layout=NHWC)
    floats = layer("3x3", (64, 128, 28, 28), 128, 3) | layer("1x1", (64, 256, 56, 56), 64, 1)
    floats["1d dilated"] = forward(partial(F.conv1d, dilation=3, padding=9), (4, 128, 65536), (128, 128, 7))
    for group in "float32", "lowered":
        table |= {f"{group}/{name}": at_precision(case, group == "lowered") for name, case in floats.items()}
    return table


def cases() -> dict[str, Case]:
    return products() | attention() | convolutions()  # The last change the process's settings.


if __name__ == "__main__":
    raise SystemExit(compare(cases, FLOORS, __doc__))
