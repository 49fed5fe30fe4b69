"""Reaches each kernel that SHORT_UNROLLING changes. `make test` also runs this with the variants that GPUs get."""

import re
from pathlib import Path

import pytest
import torch
from torchvision import ops

from tests.ops.attention.test_attention import attend
from tests.support import assert_close, assert_matches_cpu, noise
from tests.support.devices import current_figures, imitating

KERNELS = Path(__file__).parents[2] / "csrc" / "kernels"


def dominant(size):
    return noise(size, size) + size * torch.eye(size)


def boxes(count):
    corners = torch.rand(count, 2) * 20
    return torch.cat([corners, corners + 5], 1)


def convolve(x, weight):
    with imitating(None, compute_units=1):  # A larger GPU takes Winograd's algorithm only for larger images.
        return torch.conv2d(x, weight)


def sort(x):
    return x.sort(stable=True)


def solve(a, b):
    return torch.linalg.solve_triangular(a, b, upper=True)


# For each file, the kernel's name and a call that launches it.
CASES = {
    "attention/cooperative.glsl": ("attention", lambda: (attend, *noise(3, 1, 2, 40, 32, dtype=torch.half))),
    "convolution/winograd_products.glsl": ("winograd", lambda: (convolve, noise(2, 32, 14, 14), noise(32, 32, 3, 3))),
    "fft/pass.glsl": ("fft", lambda: (torch.fft.fft, noise(3, 660, dtype=torch.cfloat))),
    "image/nms.glsl": ("nms", lambda: (ops.nms, boxes(300), torch.randperm(300).float(), 0.5)),
    "linalg/lu_panel.glsl": ("lu_panel", lambda: (torch.linalg.lu_factor, dominant(70).flip(0))),
    "linalg/triangular_vector.glsl": ("solve_triangular_vector", lambda: (solve, dominant(70), noise(70, 1))),
    "product/cooperative.glsl": ("matmul", lambda: (torch.mm, noise(24, 40).half(), noise(40, 24).half())),
    "product/registers.glsl": ("matmul", lambda: (torch.mm, noise(70, 130), noise(130, 90))),
    "product/tiled.glsl": ("convolution", lambda: (torch.conv2d, noise(1, 8, 9, 9), noise(12, 8, 3, 3))),
    "sort/merge.glsl": ("merge_sort", lambda: (sort, noise(2, 5000))),
    "sort/radix.glsl": ("radix_sort", lambda: (sort, noise(2**17 + 5, dtype=torch.int8))),
}


def test_every_such_file_has_a_case():
    files = [
        path for path in KERNELS.rglob("*.glsl") if re.search("SHORT_UNROLLING|UNROLL_(ON_GPU|STEP)", path.read_text())
    ]
    assert {path.relative_to(KERNELS).as_posix() for path in files if path.parent.name != "lib"} == CASES.keys()


@pytest.mark.parametrize("file", CASES)
def test_the_kernel_matches_the_cpu(file):
    name, make = CASES[file]
    if name == "radix_sort" and not torch.vk.get_device_properties().subgroup_size:
        pytest.skip("the device has no subgroups")
    if name == "winograd" and current_figures()["shared_memory_bytes"] < 32 << 10:
        pytest.skip("the device has too little shared memory")
    with torch.profiler.profile() as profiler:
        assert_matches_cpu(*make(), sums=True)
    assert f"vk::{name}" in {kernel.name for event in profiler.events() for kernel in event.kernels}


def test_compiled_code_orders_64_bit_integers():
    x = torch.tensor([-(2**40), -1, 0, 5, 2**40])
    assert_close(torch.compile(lambda x: x < x.flip(0))(x.vk()), x < x.flip(0))
