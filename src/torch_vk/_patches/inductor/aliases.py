"""A graph that changes an input is right only for inputs that overlap as they did when it was traced."""

import contextlib
import functools
from collections import defaultdict
from collections.abc import Callable, Sequence
from types import ModuleType
from typing import Any

import torch

from torch_vk._patches.registry import patch
from torch_vk._patches.wrapping import wrap


def _overlaps(changed: set[int], tensors: Sequence[torch.Tensor]) -> list[list[tuple[int, int]]]:
    """For each storage that is written, the places and offsets of the tensors that overlap in it."""
    storages = list(map(torch._C._storage_address, tensors))  # type: ignore[attr-defined]
    if len(set(storages)) == len(storages):
        return []
    sharing = defaultdict(list)
    for place, storage in enumerate(storages):
        sharing[storage].append(place)
    found = []
    for places in sharing.values():
        if len(places) > 1 and not changed.isdisjoint(places):
            overlapping = torch._C._dynamo.guards.compute_overlapping_tensors([tensors[i] for i in places], False)
            found.append([(places[i], int(tensors[places[i]].storage_offset())) for i in sorted(overlapping)])
    return list(filter(None, found))


def _varies(argument: Any) -> bool:
    """Parameters, buffers and tensors with static addresses are many, and guards run at every call."""
    tensor = argument.example
    if type(tensor) is not torch.Tensor or tensor.device.type != "vk" or not torch._C._has_storage(tensor):
        return False
    return not hasattr(tensor, "_dynamo_static_input_type") and "._buffers[" not in argument.source.name


@patch("torch._dynamo.output_graph", "OutputGraph.call_user_compiler", "OutputGraph.graphargs", "install_guard")
def guard_how_inputs_overlap(module: ModuleType) -> None:
    """Dynamo would run a graph that was traced for separate inputs on views of one tensor, one of which it changes."""

    def call_user_compiler(compile: Callable[..., Any], output: Any, *args: Any, **kwargs: Any) -> Any:
        inputs = [each for each in output.graphargs if each.source and each.fake_tensor is not None and _varies(each)]
        fakes = [each.fake_tensor for each in inputs]
        changed = {place for place, fake in enumerate(fakes) if not fake.is_inference() and fake._version > 0}
        if not changed or len(inputs) < 2:
            return compile(output, *args, **kwargs)
        overlaps = functools.partial(_overlaps, changed)
        traced = overlaps([each.example for each in inputs])

        def SAME_OVERLAPS(builder: Any, guard: Any) -> None:
            code = [f"overlaps([{', '.join(builder.arg_ref(each.source.name) for each in inputs)}]) == {traced}"]
            builder.add_python_lambda_leaf_guard_to_root(code, code, {"overlaps": overlaps})

        module.install_guard(inputs[0].source.make_guard(SAME_OVERLAPS))
        # The key of AOTAutograd's cache says nothing of overlaps either.
        with torch._functorch.config.patch(enable_autograd_cache=False) if traced else contextlib.nullcontext():
            return compile(output, *args, **kwargs)

    wrap(module.OutputGraph, "call_user_compiler", call_user_compiler)
