"""Each kind of reduction as a state that merges; see the macros of kernels/lib/fused_reduce.glsl."""

from dataclasses import dataclass

import torch

from torch_vk._inductor.codegen.arithmetic import Arithmetic

_FOLDS = {
    "sum": "a + b",
    "prod": "a * b",
    "max": "maximum(a, b)",
    "min": "minimum(a, b)",
    "any": "a | b",
    "xor_sum": "a ^ b",
}


@dataclass(frozen=True)
class Reducer:
    name: str  # With `_merge` and `_reduce`, the names of its functions.
    definition: str
    state: str
    initial: str
    fields: tuple[tuple[str, torch.dtype], ...]  # How to read each from a state, and its dtype.

    def compose(self) -> str:
        """A state, from operands that are its fields."""
        parts = [
            f"Index({{{place}}})" if path == ".position" else f"{{{place}}}"
            for place, (path, _) in enumerate(self.fields)
        ]
        return f"{self.state}({', '.join(parts)})"


def reducer_for(kind: str, dtype: torch.dtype, arithmetic: Arithmetic) -> Reducer:
    dtype = torch.int32 if dtype == torch.bool else arithmetic.computed_as(dtype)
    type = arithmetic.type_of(dtype)
    name = f"{kind.partition('_')[0]}_of_{type}"
    if kind.startswith("welford"):
        fields = tuple((path, dtype) for path in (".mean", ".squares", ".count"))
        return Reducer(name, f"DEFINE_MOMENTS({name}, {type})", name, f"{name}(0, 0, 0)", fields)

    start: float = kind == "prod"
    if kind in ("max", "argmax"):
        start = -torch.inf if dtype.is_floating_point else torch.iinfo(dtype).min
    elif kind in ("min", "argmin"):
        start = torch.inf if dtype.is_floating_point else torch.iinfo(dtype).max
    initial = arithmetic.constant(start, dtype).text
    if kind in _FOLDS:
        return Reducer(name, f"DEFINE_FOLD({name}, {type}, {_FOLDS[kind]})", type, initial, (("", dtype),))
    if kind in ("argmax", "argmin"):
        definition = f"DEFINE_EXTREMUM({name}, {type}, {'>' if kind == 'argmax' else '<'})"
        fields = ((".value", dtype), (".position", torch.int64))
        return Reducer(name, definition, name, f"{name}({initial}, LAST_POSITION)", fields)
    raise NotImplementedError(f'torch.compile cannot generate the reduction {kind!r} for "vk"')
