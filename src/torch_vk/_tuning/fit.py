"""Turns the times of candidates on some shapes into formulas for all shapes.

A candidate's time is taken to be a sum of a few terms, each with a factor that is not negative. No one set of factors
fits a GPU everywhere: caches, bandwidth and latency each rule somewhere. So every timed shape gets its own, from all
the times of its kind, the nearer the weightier. A launcher uses those of the timed shape that is nearest to its own.
"""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from torch_vk._tuning.table import TimedShape
from torch_vk._tuning.trials import Choice

# What a time counts for where the layouts differ, beside one where they are the same.
_OTHER_TRAITS = 0.03
# Where too few shapes were timed to tell the terms apart, the first takes the time, as it does on large shapes.
_RIDGE = torch.tensor([1e-7] + [1e-4] * 7, dtype=torch.float64)
_MOST_UNITS = 160


class Timing(NamedTuple):
    choice: Choice
    seconds: dict[int, float]  # By the candidate's index.


def terms(candidates: Tensor, compute_units: int) -> Tensor:
    """From rows of groups, length and partial sums. Mirrors `Speed::seconds` in csrc/kernels/tuning/table.cpp."""
    groups, length, sums = candidates.unbind(-1)
    turns = (groups / compute_units).ceil()  # Of the busiest unit.
    loops = [turns * length, groups * length, length, length / turns]
    return torch.stack([*loops, turns, torch.ones_like(turns), sums, sums.clamp(max=1)], -1)


def _solve(products: Tensor) -> Tensor:
    """Least squares with no negative factor, from the products of the terms, and last the target, with each other."""
    scale = products.diagonal(dim1=-2, dim2=-1)[..., :-1].sqrt()
    scale = scale.where(scale > 0, 1)
    gram, moments = products[..., :-1, :-1] / scale[..., None] / scale[..., None, :], products[..., :-1, -1] / scale
    kept = torch.ones_like(moments)
    while True:
        system = gram * kept[..., None] * kept[..., None, :] + _RIDGE.diag()
        factors: Tensor = torch.linalg.solve(system, moments * kept)
        least, where = factors.min(-1, keepdim=True)
        if not (least < 0).any():
            return factors / scale
        kept.scatter_(-1, where, kept.gather(-1, where) * (least >= 0))


class _Samples:
    """The times of one kind of problem, as rows."""

    def __init__(self, timings: Sequence[Timing]) -> None:
        rows = [(at, t.choice.candidates[i], time) for at, t in enumerate(timings) for i, time in t.seconds.items()]
        self.timings = timings
        self.keys = sorted({candidate.key for _, candidate, _ in rows})
        self.shape = torch.tensor([at for at, _, _ in rows])
        self.key = torch.tensor([self.keys.index(candidate.key) for _, candidate, _ in rows])
        self.candidates = torch.tensor([candidate[1:] for _, candidate, _ in rows], dtype=torch.float64)
        self.seconds = torch.tensor([time for _, _, time in rows], dtype=torch.float64)
        self.traits = torch.tensor([timing.choice.traits for timing in timings])

    def products(self, compute_units: int, group: Tensor) -> Tensor:
        """For `_solve`, by the group of a row's shape and by key. Errors count as shares of the time."""
        relative = terms(self.candidates, compute_units) / self.seconds[:, None]
        rows = torch.cat([relative, torch.ones_like(relative[:, :1])], 1)
        sums = rows.new_zeros(int(group.max()) + 1, len(self.keys), rows.shape[1], rows.shape[1])
        return sums.index_put_((group[self.shape], self.key), rows[:, :, None] * rows[:, None], accumulate=True)

    def error(self, compute_units: int) -> float:
        """What is left by one set of factors for each layout and key."""
        products = self.products(compute_units, torch.unique(self.traits, return_inverse=True)[1])
        factors = _solve(products)
        residual = torch.cat([factors, -torch.ones_like(factors[..., :1])], -1)
        return float(torch.einsum("gki,gkij,gkj->", residual, products, residual))

    def factors(self, compute_units: int, own_weight: float) -> Tensor:
        """By shape and key."""
        logs = torch.tensor([timing.choice.sizes for timing in self.timings], dtype=torch.float64).log2()
        weights = (1 + torch.cdist(logs, logs).square() / 2) ** -2
        weights = weights.where(self.traits[:, None] == self.traits, weights * _OTHER_TRAITS).fill_diagonal_(own_weight)
        products = self.products(compute_units, torch.arange(len(self.timings)))
        return _solve(torch.einsum("st,tkij->skij", weights, products))


class Fit:
    def __init__(self, timings: Sequence[Timing], reported_units: int) -> None:
        kinds = dict.fromkeys(timing.choice.kind for timing in timings)
        self._kinds = [_Samples([timing for timing in timings if timing.choice.kind == kind]) for kind in kinds]
        self.compute_units = self._count_units(reported_units)

    def shapes(self) -> list[TimedShape]:
        return [
            TimedShape(*timing.choice[:3], dict(zip(samples.keys, factors, strict=True)))
            for samples in self._kinds
            for timing, factors in zip(samples.timings, samples.factors(self.compute_units, 1).tolist(), strict=True)
        ]

    def forecasts(self) -> dict[Choice, int]:
        """The candidate that each timed shape would take if it had not been timed, which tells how others will fare."""
        taken = {}
        for samples in self._kinds:
            factors = samples.factors(self.compute_units, 0)[samples.shape, samples.key]
            expected = (terms(samples.candidates, self.compute_units) * factors).sum(1)
            expected = expected.where(expected > 0, torch.inf)  # The key was timed on this shape alone.
            for at, timing in enumerate(samples.timings):
                taken[timing.choice] = list(timing.seconds)[int(expected[samples.shape == at].argmin())]
        return taken

    def _count_units(self, reported: int) -> int:
        """Only AMD's and NVIDIA's drivers say, but times rise in steps of the true count."""
        best_known = sorted(self._kinds, key=lambda samples: -len(samples.seconds))[:2]

        def error(units: int) -> float:
            return sum(samples.error(units) for samples in best_known)

        best = min([*range(1, 16), *range(16, _MOST_UNITS + 1, 2)], key=error)
        return best if error(best) < 0.8 * error(reported) else reported
