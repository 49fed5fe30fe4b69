"""Times products and convolutions on "vk" in each precision, and prints float32's time over each one's.

    python precision.py
    TORCH_VK_DISABLE=cooperative_matrix python precision.py

The second form is what a GPU without matrix units gets.
"""

from functools import partial

import torch
import torch.nn.functional as F
from speed import BF16, F16, F32, NHWC, backward, forward, time_step

import torch_vk

OPERATORS = {
    "linear 4096x4096x4096": (F.linear, [(4096, 4096), (4096, 4096)]),
    "linear 8192x3072x768": (F.linear, [(8192, 768), (3072, 768)]),
    "conv 3x3": (partial(F.conv2d, padding=1), [(64, 128, 28, 28), (128, 128, 3, 3)]),
    "conv 1x1": (F.conv2d, [(64, 256, 56, 56), (64, 256, 1, 1)]),
}
PRECISIONS = {
    "float32": (F32, "highest"),
    "float16": (F16, "highest"),
    "bfloat16": (BF16, "highest"),
    'float32, "high"': (F32, "high"),
    'float32, "medium"': (F32, "medium"),
}


def main() -> None:
    print(f"| case | {' | '.join(PRECISIONS)} |\n" + "|---" * (len(PRECISIONS) + 1) + "|")
    for name, (operator, shapes) in OPERATORS.items():
        for direction in (forward, backward):
            times = []
            for dtype, precision in PRECISIONS.values():
                torch.set_float32_matmul_precision(precision)
                step = direction(operator, *shapes, dtype=dtype, layout=NHWC)("vk")
                times.append(time_step(step, torch_vk.vk.synchronize))
            print(f"| {name} {direction.__name__} | {' | '.join(f'{times[0] / time:.2f}' for time in times)} |")


if __name__ == "__main__":
    main()
