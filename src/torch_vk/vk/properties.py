"""What a device is, and what it can do. Asking opens no device."""

from dataclasses import dataclass

from torch.types import Device

from torch_vk.vk._utils import _get_device_index, native


@dataclass(frozen=True)
class DeviceProperties:
    """A device as the kernels see it, without whatever TORCH_VK_DISABLE hides. Sizes are in bytes."""

    name: str
    kind: str  # "discrete", "integrated", "other" or "software"
    vendor_id: int
    driver: str
    vulkan_version: str
    total_memory: int
    largest_allocation: int
    multi_processor_count: int  # An estimate, where the driver does not say.
    subgroup_size: int  # Zero where kernels use no subgroup operations.
    registers_per_thread: int  # Of 32 bits, in subgroups of that size. An estimate by the GPU's family.
    max_threads_per_group: int
    shared_memory_per_group: int
    has_float64: bool
    has_float16: bool  # Arithmetic. Float16 tensors work without it.
    has_float16_matrices: bool
    has_bfloat16_matrices: bool
    has_float_atomics: bool
    has_int64_atomics: bool
    has_unified_memory: bool


def _describe_adapter(adapter: int) -> tuple[DeviceProperties, list[str]]:
    """One of all the devices that the drivers offer, and the required features that it lacks."""
    texts, numbers, missing_features = native.describe_adapter(adapter)
    flags = {name: bool(value) for name, value in numbers.items() if name.startswith("has_")}
    return DeviceProperties(**texts | numbers | flags), missing_features


def get_device_properties(device: Device = None) -> DeviceProperties:
    """The properties of a device, by default the current one."""
    return _describe_adapter(native.adapter_of(_get_device_index(device)))[0]


def get_device_name(device: Device = None) -> str:
    """The driver's name for a device."""
    return get_device_properties(device).name
