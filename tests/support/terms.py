"""Measures the terms that a result is summed from. Where they cancel, its error is a share of them, not of itself."""

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_map_only

STEP = 2.0**-30  # Far above float64's rounding, and too short to cross a corner such as ReLU's.
TRIALS = 4


def largest(tensor):
    """The largest finite magnitude."""
    wide = tensor.detach().to_dense().to(torch.promote_types(tensor.dtype, torch.float64))
    return wide.abs().nan_to_num(0, 0, 0).max().item() if wide.numel() else 0.0


class Jitter(TorchDispatchMode):
    """Moves each float64 element that an operator reads, by a random share of itself."""

    def __init__(self, share, seed):
        super().__init__()
        self.share, self.generator = share, torch.Generator().manual_seed(seed)

    def moved(self, tensor):
        if tensor.dtype.to_real() != torch.float64 or tensor.layout != torch.strided:
            return tensor
        shares = self.share * torch.randn(tensor.shape, dtype=torch.float64, generator=self.generator)
        return tensor * (1 + shares.where(tensor != 1, -shares.abs()))  # A probability must not pass one.

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        if not function.is_view and torch.Tag.inplace_view not in function.tags:
            args = [
                value if argument.is_write else tree_map_only(torch.Tensor, self.moved, value)
                for value, argument in zip(args, function._schema.arguments, strict=False)
            ]
        return function(*args, **kwargs or {})


def size_of_terms(compute):
    """`compute` gives one result, in float64 on the CPU. This is how fast it moves with what its operators read.

    For a sum, that is about the root of its squared terms: the size that it has when nothing cancels by design.
    """

    def jittered(share, seed):
        with torch.random.fork_rng([]), Jitter(share, seed):
            return compute().detach()

    # Two steps in one direction, so that both break ties alike.
    return max(largest(jittered(2 * STEP, seed) - jittered(STEP, seed)) for seed in range(TRIALS)) / STEP
