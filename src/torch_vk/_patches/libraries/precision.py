"""What libraries do about precision for the devices that they know by name, in too many functions to list."""

from types import ModuleType

from torch_vk._patches.registry import patch
from torch_vk._patches.rewriting import take_cuda_branches, take_float32_branches, throughout

_MODEL_LIBRARIES = ["diffusers", "peft", "sentence_transformers", "torch_geometric", "torchmetrics", "transformers"]
_AUTOCASTS = {"autocast", "maybe_autocast"}


def _avoids_float64_on_mps(names: set[str]) -> bool:
    # Tests for "mps" beside autocast are about that, and taking their branch would leave ours turned on.
    return "mps" in names and not names.isdisjoint({"float64", "float32", "double"}) and names.isdisjoint(_AUTOCASTS)


@patch(_MODEL_LIBRARIES)
def avoid_float64_as_on_mps(package: ModuleType) -> None:
    """Models and schedulers test for "mps" to learn whether the device lacks float64."""
    throughout(package, take_float32_branches, _avoids_float64_on_mps)


@patch(["diffusers", "peft", "transformers"])
def suspend_autocast_as_on_cuda(package: ModuleType) -> None:
    """Some layers keep float32 by turning off CUDA's autocast, which leaves that of "vk" on."""
    throughout(package, take_cuda_branches, lambda names: {"cuda", "enabled"} <= names and bool(names & _AUTOCASTS))
