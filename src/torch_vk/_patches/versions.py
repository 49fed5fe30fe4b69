"""The libraries that have patches, and the releases that those are tested with. docs/integrations.md gives the same."""

PYTORCH = ("2.11", "2.12", "2.13", "2.14", "2.15", "2.16")

# By the name that a program imports.
LIBRARIES = {
    "accelerate": ("1.13", "1.15", "1.16"),
    "bitsandbytes": ("0.51",),
    "comfy": ("0.3",),
    "diffusers": ("0.43", "0.44"),
    "fastai": ("2.8",),
    "lightning": ("2.6",),
    "lightning_fabric": ("2.6",),
    "peft": ("0.22",),
    "pytorch_lightning": ("2.6",),
    "safetensors": ("0.8",),
    "sentence_transformers": ("6.3",),
    "stable_baselines3": ("2.9",),
    "torch_geometric": ("2.8",),
    "torchao": ("0.18",),
    "torchmetrics": ("1.9",),
    "transformers": ("5.17", "5.27"),
    "ultralytics": ("8.4",),
    "whisper": ("20250625",),
}

_DISTRIBUTIONS = {"lightning_fabric": "pytorch-lightning", "whisper": "openai-whisper"}


def distribution_of(module: str) -> str:
    """The name that pip knows."""
    package = module.partition(".")[0]
    return _DISTRIBUTIONS.get(package, package.replace("_", "-"))
