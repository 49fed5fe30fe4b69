"""What Inductor stores, and what it computes again, as it lowers a graph."""

from collections.abc import Callable
from types import ModuleType
from typing import Any

from torch_vk._patches.registry import patch
from torch_vk._patches.wrapping import wrap


@patch("torch._inductor.ir", "StorageBox.should_realize_on_reuse", "StorageBox.has_large_inner_fn", "Pointwise", "V")
def recompute_what_reads_little(ir: ModuleType) -> None:
    """Inductor stores a reused value that reads many tensors. A norm's are mostly small, and free to read again."""

    def should_realize_on_reuse(realizes: Callable[..., bool], box: Any, *args: Any, **kwargs: Any) -> bool:
        if not realizes(box, *args, **kwargs):
            return False
        if not isinstance(box.data, ir.Pointwise) or box.data.device.type != "vk" or box.has_large_inner_fn():
            return True
        from torch_vk._inductor.codegen.indexing import hint

        large = hint(box.get_numel()) // 16
        return sum(hint(ir.V.graph.get_numel(read.name)) > large for read in box.get_reads()) > 2

    wrap(ir.StorageBox, "should_realize_on_reuse", should_realize_on_reuse)
