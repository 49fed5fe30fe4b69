"""Measures how fast a device moves bytes and multiplies, which decides how much work one submission may hold."""

from collections.abc import Callable
from concurrent.futures import Executor
from functools import partial

import torch

from torch_vk import vk
from torch_vk._tuning.table import Rates, Table
from torch_vk._tuning.trials import seconds_of, trial

# A probe starts too small to trouble any driver, and grows until it takes this long. The last takes a few times this.
_LONG_ENOUGH = 5e-3
_FIRST_SIDE = 64
# Matrix units are given up only for a clear gain, since larger tiles than the probe's suit them better.
_CLEAR_GAIN = 1.25


def _rate(prepare: Callable[[int], Callable[[], object]], amount: Callable[[int], int], largest_side: float) -> float:
    side = _FIRST_SIDE
    while True:
        work = prepare(side)
        seconds = min(seconds_of(work) for _ in range(3))
        larger = side * 3 // 2 // 32 * 32
        if seconds >= _LONG_ENOUGH or larger > largest_side:
            return amount(side) / seconds
        side = larger


def _multiply(a: torch.Tensor) -> None:
    # The smallest tile is one compile for all sizes, cannot spill, and is no faster than the one that will be chosen.
    with trial(0):
        torch.mm(a, a.T)


def _square(side: int, dtype: torch.dtype) -> torch.Tensor:
    return torch.ones(side, side, dtype=dtype, device="vk")


def measure_rates(pool: Executor, most_bytes: float) -> Rates:
    """Leaves the device with a table of these rates and nothing else."""
    properties = vk.get_device_properties()
    side = (most_bytes / 8) ** 0.5
    dtypes = [torch.float32, torch.float16, torch.bfloat16, torch.int8, torch.int64]
    dtypes += [torch.float64] * properties.has_float64
    list(pool.map(lambda dtype: _multiply(_square(_FIRST_SIDE, dtype)), dtypes))  # Compiles them side by side.

    def multiplying(dtype: torch.dtype) -> float:
        return _rate(lambda size: partial(_multiply, _square(size, dtype)), lambda size: size**3, side)

    def with_narrow_dtypes(rates: Rates) -> Rates:
        Table(rates).use()
        float16, bfloat16, int8 = map(multiplying, (torch.float16, torch.bfloat16, torch.int8))
        return rates._replace(float16=float16, bfloat16=bfloat16, int8=int8)

    memory = _rate(lambda size: _square(size, torch.float32).neg, lambda size: 8 * size**2, side)
    float32 = multiplying(torch.float32)
    float64 = multiplying(torch.float64) if properties.has_float64 else float32
    rates = with_narrow_dtypes(Rates(memory, float32, float32, float32, float64, float32, multiplying(torch.int64)))

    properties = vk.get_device_properties()  # The first products have checked the matrix units.
    if properties.has_float16_matrices or properties.has_bfloat16_matrices:
        plain = with_narrow_dtypes(rates._replace(slow_float16_matrices=True, slow_bfloat16_matrices=True))
        # Without matrices of its own, bfloat16 takes those of float16.
        slow_float16 = properties.has_float16_matrices and plain.float16 > _CLEAR_GAIN * rates.float16
        slow_bfloat16 = plain.bfloat16 > _CLEAR_GAIN * rates.bfloat16
        if slow_float16 or slow_bfloat16:
            rates = with_narrow_dtypes(
                rates._replace(slow_float16_matrices=slow_float16, slow_bfloat16_matrices=slow_bfloat16)
            )
    Table(rates).use()
    return rates
