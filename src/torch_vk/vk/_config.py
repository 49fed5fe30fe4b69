"""The report behind `torch.vk.show_config()` and `python -m torch_vk`."""

import importlib.metadata
import os
import platform
import sys
from collections.abc import Iterator
from pathlib import Path

import torch

from torch_vk.vk._utils import native
from torch_vk.vk.properties import DeviceProperties, _describe_adapter

_MESA = "mesa-vulkan-drivers on Debian, Ubuntu and Fedora"
_NVIDIA = 0x10DE
# By PCI vendor.
_DRIVERS = {
    _NVIDIA: (
        "NVIDIA",
        "the graphics part of NVIDIA's driver (libnvidia-gl-VERSION on Ubuntu, nvidia-vulkan-icd on Debian). "
        "In a container, set NVIDIA_DRIVER_CAPABILITIES=all, and install libegl1 and libxext6",
    ),
    0x1002: ("AMD", f"{_MESA}, and give this user access to /dev/dri"),
    0x8086: ("Intel", f"{_MESA}, and give this user access to /dev/dri"),
}
_ELSEWHERE = {
    "win32": "the newest graphics driver from your GPU's maker",
    "darwin": "torch-vk's wheel, which carries MoltenVK, or molten-vk from Homebrew",
}
_VARIABLE_PREFIXES = ("TORCH_VK_", "PYTORCH_ENABLE_VK_", "TORCH_DEVICE_BACKEND_", "VK_")


def _installed_gpu_vendors() -> set[int]:
    """The vendors of the GPUs that Linux sees, whether or not Vulkan does."""
    vendors = {int(path.read_text(), 16) for path in Path("/sys/class/drm").glob("renderD*/device/vendor")}
    return vendors | {_NVIDIA} if Path("/dev/nvidiactl").exists() else vendors


def _versions(loader_version: str) -> Iterator[str]:
    try:
        yield f"torch-vk {importlib.metadata.version('torch-vk')}"
    except importlib.metadata.PackageNotFoundError:
        yield "torch-vk, not installed as a package"
    yield f"PyTorch {torch.__version__}, Python {platform.python_version()}, {platform.platform()}"
    yield f"Vulkan loader: {loader_version or 'not found'}"
    yield f"Kernel cache: {native.cache_folder() or 'none'}"
    yield from (f"{name}={value}" for name, value in sorted(os.environ.items()) if name.startswith(_VARIABLE_PREFIXES))


def _adapter(number: int, properties: DeviceProperties, missing_features: list[str]) -> Iterator[str]:
    names = [f"vk:{index}" for index in range(native.device_count()) if native.adapter_of(index) == number]
    yield f"Device {number}: {properties.name} ({properties.kind}), {' and '.join(names) or 'not used'}"
    yield f"  driver: {properties.driver or 'unknown'}, Vulkan {properties.vulkan_version}"
    if missing_features:
        yield f"  unusable: it lacks {', '.join(missing_features)}. A newer driver may have that."
        return
    yield (
        f"  memory: {properties.total_memory / 2**30:.1f} GiB, "
        f"at most {min(properties.largest_allocation, properties.total_memory) / 2**30:.1f} GiB for one tensor"
    )
    yield (
        f"  groups: {properties.max_threads_per_group} threads, {properties.shared_memory_per_group // 1024} KiB "
        f"shared, subgroup size {properties.subgroup_size or 'not fixed'}"
    )
    flags = {name.removeprefix("has_"): value for name, value in vars(properties).items() if name.startswith("has_")}
    yield f"  has: {', '.join(name for name, value in flags.items() if value) or 'no optional capability'}"
    yield f"  lacks: {', '.join(name for name, value in flags.items() if not value) or 'nothing'}"
    tuned, faults = native.describe_findings(number)
    yield f"  tuned: {'yes' if tuned else 'no; `python -m torch_vk tune` finds its fastest kernels in two minutes'}"
    if faults:
        yield f"  failed a check, and not used: {faults}"


def _advice(problem: str, loader_errors: list[str], adapters: list[DeviceProperties]) -> Iterator[str]:
    if problem:
        yield f'There is no "vk" device: {problem}.'
    yield from (f"The loader says: {error}" for error in loader_errors)
    if sys.platform != "linux":
        if all(adapter.kind == "software" for adapter in adapters):
            yield f"No GPU was found. Install {_ELSEWHERE[sys.platform]}."
        return
    without_driver = (_installed_gpu_vendors() & _DRIVERS.keys()) - {adapter.vendor_id for adapter in adapters}
    for vendor, package in (_DRIVERS[vendor_id] for vendor_id in sorted(without_driver)):
        yield f"This machine has an {vendor} GPU that no Vulkan driver offers. Install {package}."
    if not without_driver and all(adapter.kind == "software" for adapter in adapters):
        yield f"No GPU was found. With one, install its vendor's driver; for AMD and Intel that is {_MESA}."
        if not adapters:
            yield "Without one, that package or conda-forge's mesa-lavapipe runs Vulkan on the CPU."


def show_config() -> str:
    """Versions, devices and capabilities, with what is wrong and what to install. Opens no device."""
    loader_version, problem, loader_errors = native.describe_loader()
    adapters = [_describe_adapter(number) for number in range(native.adapter_count())]
    sections = [
        _versions(loader_version),
        *(_adapter(number, *adapter) for number, adapter in enumerate(adapters)),
        _advice(problem, loader_errors, [properties for properties, _ in adapters]),
    ]
    return "\n\n".join(filter(None, map("\n".join, sections)))
