"""Makes a call on one device, and brings many results back with one wait."""

import dataclasses
import functools

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map, tree_map_only

from tests.op_db.cases import tensors_in
from tests.support.compare import WIDEST
from tests.support.terms import size_of_terms


@dataclasses.dataclass
class Outcome:
    results: list
    gradients: list
    memory: list  # Every argument's whole storage after the call, the gaps of a view included.
    random: bool  # Whether the call drew from the CPU's generator.

    def parts(self):
        return {"result": self.results, "gradient": self.gradients, "memory": self.memory}


class StableSorts(TorchDispatchMode):
    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        sort = torch.ops.aten.sort
        if function.overloadpacket is not sort:
            return function(*args, **kwargs or {})
        named = dict(zip(("dim", "descending"), args[1:], strict=False)) | (kwargs or {}) | {"stable": True}
        return (sort.values_stable if "values" in named else sort.stable)(args[0], **named)


def _whole(tensor):
    return tensor.new_empty(0).set_(tensor.untyped_storage())


def place(call, device, dtypes=None, on_host=()):
    """The call's arguments on `device`, with the same strides, offsets, lazy bits and shared memory.

    `dtypes` maps dtypes to those that replace them. The arguments at the positions `on_host` stay where they are.
    """
    storages, dtypes = {}, dtypes or {}

    def move(value):
        if isinstance(value, torch.dtype):
            return dtypes.get(value, value)
        if isinstance(value, str | torch.device) and str(value).partition(":")[0] in ("cpu", "cuda"):
            return device
        if not isinstance(value, torch.Tensor) or value.is_meta:
            return value
        if value.layout != torch.strided:
            return value.detach().to(device, copy=True).requires_grad_(value.requires_grad)
        dtype = dtypes.get(value.dtype, value.dtype)
        key = value.untyped_storage()._cdata, dtype
        if key not in storages:
            storages[key] = _whole(value).to(device, dtype, copy=True)
        moved = storages[key].as_strided(value.shape, value.stride(), value.storage_offset())
        moved = moved.conj() if value.is_conj() else moved
        return (moved._neg_view() if value.is_neg() else moved).detach().requires_grad_(value.requires_grad)

    args = [arg if position in on_host else tree_map(move, arg) for position, arg in enumerate(call.args)]
    return args, tree_map(move, call.kwargs), list(storages.values())


@functools.lru_cache(maxsize=256)
def _upstream(shape, dtype, device):
    """Multiples of 1/16, which every dtype holds exactly, so that a run in a wider one gets the same."""
    generator = torch.Generator().manual_seed(1)
    values = torch.randint(-32, 33, (*shape, 2), generator=generator) / 16
    return (torch.view_as_complex(values) if dtype.is_complex else values[..., 0].contiguous()).to(dtype).to(device)


def run(call, device, **placing):
    args, kwargs, memory = place(call, device, **placing)
    leaves = [t for t in tensors_in((args, kwargs)) if t.requires_grad]
    state = torch.get_rng_state()
    results = call.function(*args, **kwargs)
    random = not torch.equal(state, torch.get_rng_state())
    gradients = []
    if leaves and (outputs := [t for t in tensors_in(call.differentiated(results)) if t.requires_grad]):
        upstream = [_upstream(t.shape, t.dtype, t.device) for t in outputs]
        with torch.autograd.set_multithreading_enabled(False):  # Saves two hand-overs between threads.
            gradients = list(torch.autograd.grad(outputs, leaves, upstream, allow_unused=True))
    results = tree_map_only(torch.Tensor, torch.detach, tree_leaves(results))
    if call.invariants:
        results, memory = call.invariants(*results), memory[:1]  # The other arguments are `out`.
    return Outcome(results, gradients, memory, random)


def terms_of(call, part, index):
    """The size of the terms of one value in the call's outcome, or zero if the CPU cannot say."""
    try:
        return size_of_terms(lambda: run(call, "cpu", dtypes=WIDEST).parts()[part][index])
    except RuntimeError:
        return 0.0


def fetch(outcomes):
    """Replaces the device's tensors in the outcomes by copies on the CPU."""
    slots = [
        (part, index)
        for outcome in outcomes
        for part in outcome.parts().values()
        for index, value in enumerate(part)
        if isinstance(value, torch.Tensor) and not value.is_cpu
    ]
    pieces = []
    for part, index in slots:
        flat = part[index].to_dense().resolve_conj().resolve_neg().contiguous()
        pieces.append(flat.as_strided((flat.numel(),), (1,)).view(torch.uint8))
    if pieces:
        fetched = torch.cat(pieces).cpu().split([len(piece) for piece in pieces])
        for (part, index), piece in zip(slots, fetched, strict=True):
            part[index] = torch.empty(part[index].shape, dtype=part[index].dtype)
            part[index].view(-1).view(torch.uint8).copy_(piece)
