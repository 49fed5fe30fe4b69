"""A kernel's error arrives late. Raised in the middle of a save, it would leave half a file for the last good one."""

import contextlib
import io
from collections.abc import Callable, Iterator
from operator import attrgetter
from types import ModuleType
from typing import Any

from torch_vk._patches.registry import patch
from torch_vk._patches.wrapping import wrap
from torch_vk.vk._utils import native


def _raise_errors_before(module: ModuleType, *targets: str) -> None:
    def checked(save: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        native.raise_pending_errors()
        return save(*args, **kwargs)

    for target in targets:
        owner, _, name = target.rpartition(".")
        wrap(attrgetter(owner)(module) if owner else module, name, checked)


@contextlib.contextmanager
def _raising_afterwards(writer: Any, error: Exception) -> Iterator[Any]:
    with writer as file:
        yield file
    raise error


def _open_for_saving(open_writer: Callable[..., Any], target: Any, mode: str | None = None) -> Any:
    arguments = (target,) if mode is None else (target, mode)
    # Pickling goes through an empty buffer, which has nothing to lose, and its caller may swallow errors.
    if mode == "rb" or (isinstance(target, io.BytesIO) and not target.getbuffer().nbytes):
        return open_writer(*arguments)
    try:
        native.raise_pending_errors()
    except (IndexError, RuntimeError) as error:
        if not (isinstance(target, io.BufferedWriter) and target.mode == "wb"):
            raise
        # The program has emptied this file itself. The weights are those from before the error, so they go in first.
        return _raising_afterwards(open_writer(*arguments), error)
    return open_writer(*arguments)


@patch("torch.serialization", "_open_zipfile_writer", "_open_file_like")
def raise_errors_before_torch_save(module: ModuleType) -> None:
    """`torch.save` empties its file before it reads the tensors, which raises a kernel's late error."""
    wrap(module, "_open_zipfile_writer", _open_for_saving)
    wrap(module, "_open_file_like", _open_for_saving)


@patch("torch.jit._script", "RecursiveScriptModule.save")
def raise_errors_before_jit_save(module: ModuleType) -> None:
    """TorchScript empties its file before it reads the tensors, which raises a kernel's late error."""
    _raise_errors_before(module, "RecursiveScriptModule.save")


@patch("torch.export", "save")
def raise_errors_before_export_save(module: ModuleType) -> None:
    """`torch.export.save` empties its file before it reads the tensors, which raises a kernel's late error."""
    _raise_errors_before(module, "save")


@patch("torch.package.package_exporter", "PackageExporter.__init__")
def raise_errors_before_packaging(module: ModuleType) -> None:
    """`PackageExporter` empties its file before it reads the tensors, which raises a kernel's late error."""
    _raise_errors_before(module, "PackageExporter.__init__")


@patch("torch.distributed.checkpoint.state_dict_saver", "_stateful_to_state_dict", "_save_state_dict")
def raise_errors_before_distributed_save(module: ModuleType) -> None:
    """A distributed checkpoint empties its files before it reads the tensors, which raises a kernel's late error."""
    _raise_errors_before(module, "_stateful_to_state_dict", "_save_state_dict")


@patch("safetensors.torch", "serialize_file")
def raise_errors_before_safetensors_save(module: ModuleType) -> None:
    """Unless it reads a tensor from the failed kernel's stream, safetensors would replace its file regardless."""
    _raise_errors_before(module, "serialize_file")


@patch("transformers.modeling_utils", "PreTrainedModel.save_pretrained")
def raise_errors_before_transformers_save(module: ModuleType) -> None:
    """`save_pretrained` deletes old shards before it reads the tensors, which raises a kernel's late error."""
    _raise_errors_before(module, "PreTrainedModel.save_pretrained")


@patch("diffusers.models.modeling_utils", "ModelMixin.save_pretrained")
def raise_errors_before_diffusers_save(module: ModuleType) -> None:
    """`save_pretrained` deletes old shards before it reads the tensors, which raises a kernel's late error."""
    _raise_errors_before(module, "ModelMixin.save_pretrained")


@patch("accelerate.accelerator", "Accelerator.save_state", "Accelerator.save_model")
def raise_errors_before_accelerate_save(module: ModuleType) -> None:
    """accelerate deletes old checkpoints before it reads the tensors, which raises a kernel's late error."""
    _raise_errors_before(module, "Accelerator.save_state", "Accelerator.save_model")
