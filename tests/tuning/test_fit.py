"""What is fitted on a few shapes must pick well on others. The GPU is simulated, by rules unlike the fit's terms."""

import itertools
import math
import random
import statistics

import pytest
import torch

from torch_vk._tuning.fit import Fit, Timing, terms
from torch_vk._tuning.trials import Candidate, Choice
from torch_vk._tuning.workloads import Bounds, Product

TILES = [(32, 32), (64, 64), (128, 64), (64, 128), (128, 128), (16, 128)]


class Gpu:
    def __init__(self, units, seed):
        self.units, self.random = units, random.Random(seed)
        self.speeds = [self.random.uniform(0.6, 1) * (m * n / 128**2) ** 0.3 * 5e11 for m, n in TILES]
        self.residents = [self.random.randint(1, 3) * (1 + (m * n < 8192)) for m, n in TILES]

    def timing(self, sizes, noise=0.0):
        batches, m, n, k = sizes
        candidates = []
        for key, (tile_m, tile_n) in enumerate(TILES):
            groups = batches * math.ceil(m / tile_m) * math.ceil(n / tile_n)
            for splits in sorted({max(1, min(each * self.units // groups, k // 128)) for each in (0, 1, 2, 4)}):
                sums = splits * batches * m * n * (splits > 1)
                candidates.append(Candidate(key, groups * splits, math.ceil(k / splits / 32) * 32, sums))
        times = [self.seconds(sizes, each) * self.random.gauss(1, noise) for each in candidates]
        return Timing(Choice(0, 0, sizes, 0, tuple(candidates)), dict(enumerate(times)))

    def seconds(self, sizes, candidate):
        (batches, m, n, k), (key, groups, length, sums) = sizes, candidate
        waves, rest = divmod(math.ceil(groups / self.units), self.residents[key])
        alone = math.prod(TILES[key]) * (length + 96) / self.speeds[key]
        computing = alone * (waves * self.residents[key] + math.sqrt(rest * self.residents[key]))
        reading = 2 * batches * (m * k + n * k + m * n) / (self.units * 2e10)
        return 3e-6 + math.hypot(computing, reading) + (3e-6 + 8 * sums / (self.units * 2e10) if sums else 0)


def problems(first, count, most_multiplications):
    workload = Product("product", torch.float16, (False, True))
    return itertools.islice(workload.problems(Bounds(1e7, most_multiplications, 2**29)), first, first + count)


def taken(fit, shapes, choice):
    nearest = min(shapes, key=lambda shape: math.dist(map(math.log2, shape.sizes), map(math.log2, choice.sizes)))
    rows = terms(torch.tensor([each[1:] for each in choice.candidates], dtype=torch.float64), fit.compute_units)
    return int((rows * torch.tensor([nearest.speeds[each.key] for each in choice.candidates])).sum(1).argmin())


@pytest.mark.parametrize(("units", "reported"), [(132, 132), (20, 32), (40, 8)])
def test_shapes_that_were_not_timed_come_close_to_their_best(units, reported):
    gpu, largest = Gpu(units, seed=units), units * 1e9
    fit = Fit([gpu.timing(sizes, noise=0.02) for sizes in problems(0, 12, largest)], reported)
    assert fit.compute_units == units
    shapes, losses = fit.shapes(), []
    for choice, seconds in map(gpu.timing, problems(100, 100, 30 * largest)):
        losses.append(seconds[taken(fit, shapes, choice)] / min(seconds.values()))
    assert statistics.geometric_mean(losses) < 1.04
    assert max(losses) < 1.5


def test_no_timings_give_an_empty_table():
    fit = Fit([], 12)
    assert (fit.compute_units, fit.shapes(), fit.forecasts()) == (12, [], {})
