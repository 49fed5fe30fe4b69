"""Registers the backend with Inductor."""

import functools
import hashlib
from pathlib import Path

from torch._inductor.codegen.common import (
    get_device_op_overrides,
    register_backend_for_device,
    register_device_op_overrides,
)
from torch._inductor.custom_graph_pass import CustomGraphModulePass
from torch.fx import GraphModule

from torch_vk import vk
from torch_vk._inductor.codegen.scheduling import Scheduling, properties_of
from torch_vk._inductor.codegen.wrapper import DeviceOperations, Wrapper
from torch_vk._inductor.passes import (
    attention,
    fallbacks,
    flex,
    folding,
    host,
    layouts,
    mutations,
    precision,
    reductions,
)
from torch_vk._patches.registry import patches


@functools.cache
def _generator_digest() -> str:
    package = Path(__file__).parents[1]
    sources = [path for folder in ("_inductor", "_patches") for path in sorted((package / folder).rglob("*.py"))]
    return hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()


class GraphPass(CustomGraphModulePass):
    def __call__(self, gm: GraphModule) -> None:
        """A node keeps the lowering of the first pass that chooses one."""
        attention.share_repeated_heads(gm.graph)
        flex.fuse_flex_attention(gm)
        folding.store_channel_scales(gm.graph)
        layouts.keep_images_channels_last(gm.graph)
        fallbacks.leave_to_eager_kernels(gm.graph)
        host.place_small_tensors(gm.graph)
        mutations.read_before_writing(gm.graph)
        precision.round_before_comparing(gm.graph)
        reductions.flatten_before_finding_positions(gm.graph)

    def uuid(self) -> str:
        """Part of the key of Inductor's caches: generated code depends on the generator and on the device."""
        devices = [properties_of(index) for index in range(vk.device_count())] if vk.is_initialized() else []
        missing = [entry.name for entry in patches.values() if entry.skipped or entry.misfit]
        return f"{_generator_digest()} {missing} {devices}"


def register() -> None:
    register_backend_for_device("vk", Scheduling, Wrapper, device_custom_pass=GraphPass())
    get_device_op_overrides("cpu")  # PyTorch 2.11 registers its own devices only while the table is empty.
    register_device_op_overrides("vk", DeviceOperations())
    attention.recognize_causal_masks()
    precision.save_reductions_unrounded()
