"""Registers the backend with Inductor."""

import functools
import hashlib
from pathlib import Path
from typing import Any

from torch._inductor import ir
from torch._inductor.codegen.common import (
    get_device_op_overrides,
    register_backend_for_device,
    register_device_op_overrides,
)
from torch._inductor.custom_graph_pass import CustomGraphModulePass
from torch._inductor.virtualized import V
from torch.fx import GraphModule

from torch_vk import vk
from torch_vk._inductor import attention, eager, precision
from torch_vk._inductor.indexing import hint
from torch_vk._inductor.scheduling import Scheduling, properties_of
from torch_vk._inductor.wrapper import DeviceOperations, Wrapper


@functools.cache
def _generator_digest() -> str:
    sources = sorted(Path(__file__).parent.glob("*.py"))
    return hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()


class GraphPass(CustomGraphModulePass):
    def __call__(self, gm: GraphModule) -> None:
        attention.share_repeated_heads(gm.graph)
        eager.choose_lowerings(gm.graph)

    def uuid(self) -> str:
        """Part of the key of Inductor's caches: generated code depends on the generator and on the device."""
        devices = [properties_of(index) for index in range(vk.device_count())] if vk.is_initialized() else []
        return f"{_generator_digest()} {devices}"


def _recompute_what_reads_little() -> None:
    """Inductor stores a reused value that reads many tensors. A norm's are mostly small, and free to read again."""
    realizes = ir.StorageBox.should_realize_on_reuse

    @functools.wraps(realizes)
    def should_realize_on_reuse(box: ir.StorageBox, *args: Any, **kwargs: Any) -> bool:
        if not realizes(box, *args, **kwargs):
            return False
        if not isinstance(box.data, ir.Pointwise) or box.data.device.type != "vk" or box.has_large_inner_fn():
            return True
        large = hint(box.get_numel()) // 16
        return sum(hint(V.graph.get_numel(read.name)) > large for read in box.get_reads()) > 2

    ir.StorageBox.should_realize_on_reuse = should_realize_on_reuse  # type: ignore[method-assign,assignment]


def register() -> None:
    _recompute_what_reads_little()
    register_backend_for_device("vk", Scheduling, Wrapper, device_custom_pass=GraphPass())
    get_device_op_overrides("cpu")  # PyTorch 2.11 registers its own devices only while the table is empty.
    register_device_op_overrides("vk", DeviceOperations())
    eager.keep_operators_whole()
    attention.recognize_causal_masks()
    precision.save_reductions_unrounded()
