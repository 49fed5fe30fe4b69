"""What Inductor changes in place must not be read from other positions, nor be returned as if it were a copy."""

import functools
from collections.abc import Callable
from types import ModuleType
from typing import Any

from torch.fx import Graph, Node

from torch_vk._patches.registry import patch
from torch_vk._patches.wrapping import wrap, wrap_everywhere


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
    name = written.get_name() if isinstance(written, ir.Buffer) else None  # Else it has not been stored yet.
    if read is written or (isinstance(read, ir.Buffer) and read.get_name() == name):
        source = lowering.clone(source)
        source.realize()
    elif isinstance(read, ir.Loops) and name in read.get_read_names():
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


@patch("torch._inductor.fx_passes.post_grad", "remove_noop_ops", "noop_registry")
def keep_snapshots_of_changed_inputs(module: ModuleType) -> None:
    """Inductor drops the clone of `x[i] = y; return x.clone()`, and then returns the memory of `x` itself."""

    def remove_noop_ops(remove: Callable[[Graph], None], graph: Graph) -> None:
        from torch_vk._inductor.passes.mutations import snapshots

        targets: dict[Node, Any] = {node: node.target for node in snapshots(graph)}
        for node, target in targets.items():
            node.target = functools.partial(target)  # The pass does not know this one.
        remove(graph)
        for node, target in targets.items():
            node.target = target

    wrap_everywhere(module, "remove_noop_ops", remove_noop_ops)
