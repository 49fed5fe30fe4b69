"""A kernel that changes a tensor must not read that tensor at other positions, which other threads are writing."""

from collections.abc import Callable
from types import ModuleType
from typing import Any

from torch_vk._patches.registry import patch
from torch_vk._patches.wrapping import wrap


def _read_first(lowering: ModuleType, source: Any, target: Any) -> Any:
    """`source`, stored apart if it would read `target`. Fusion removes the store again where positions agree."""
    ir = lowering.ir
    if not isinstance(source, ir.TensorBox) or target.get_device().type != "vk":
        return source

    def buffer_of(node: Any) -> Any:
        while isinstance(node, ir.MutableBox | ir.BaseView):
            node = node.data
        return node

    written, read = buffer_of(target), buffer_of(source)
    if not isinstance(written, ir.Buffer):
        return source
    if isinstance(read, ir.Buffer) and read.get_name() == written.get_name():
        source = lowering.clone(source)
        source.realize()
    elif isinstance(read, ir.Loops) and written.get_name() in read.get_read_names():
        source.realize()
    return source


@patch("torch._inductor.lowering", "mutate_to", "clone", "ir")
def read_a_copys_source_first(lowering: ModuleType) -> None:
    """Inductor drops the clone of `x[1:] = x[:-1].clone()`, and copies in place."""

    def mutate_to(mutate: Callable[..., Any], changed: Any, val: Any, *args: Any, **kwargs: Any) -> Any:
        return mutate(changed, _read_first(lowering, val, changed), *args, **kwargs)

    wrap(lowering, "mutate_to", mutate_to)


@patch("torch._inductor.lowering", "index_put_impl_", "clone", "ir")
def read_a_scatters_operands_first(lowering: ModuleType) -> None:
    """Inductor scatters in place even where the values or the indices are views of the target."""

    def index_put(put: Callable[..., Any], target: Any, indices: Any, values: Any, *args: Any, **kwargs: Any) -> Any:
        indices = [_read_first(lowering, index, target) for index in indices]
        return put(target, indices, _read_first(lowering, values, target), *args, **kwargs)

    wrap(lowering, "index_put_impl_", index_put)
