"""bitsandbytes' optimizers as the rules of one kernel; csrc/kernels/quantize/step.h says what its numbers mean.

Functions that are named for one of its operators take that one's arguments.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from torch_vk.vk._utils import native

# Those that limit the norm of a step, if asked to.
_TRUSTING = ("adam", "lamb", "momentum", "lars", "rmsprop")


class _Numbers(NamedTuple):
    retentions: list[float]
    weights: list[float]
    gradient_scale: float
    penalty: float
    decay: float
    rate: float
    eps: float
    mixture: float


def _rule(
    name: str,
    betas: list[float],
    alpha: float,
    eps: float,
    weight_decay: float,
    step: int,
    rate: float,
    gradient_scale: float,
    skip_zeros: bool,
) -> tuple[str, _Numbers]:
    if skip_zeros:
        raise NotImplementedError('skip_zeros is not supported on "vk"')
    decay = 1 - rate * weight_decay
    if name in ("adam", "lamb", "ademamix"):
        betas = betas if name == "ademamix" else betas[:2]
        first, second = 1 - betas[0] ** step, math.sqrt(1 - betas[1] ** step)  # They correct the averages' bias.
        weights = [1 - beta for beta in betas]
        numbers = _Numbers(betas, weights, gradient_scale, 0, decay, rate * second / first, eps * second, alpha * first)
        return "adam", numbers
    if name == "lion":
        return "lion", _Numbers([betas[1]], [1 - betas[1]], gradient_scale, 0, decay, rate, eps, betas[0])
    if name in ("momentum", "lars"):
        rule, retention, weight = "momentum", betas[0] if step > 1 else 0.0, 1.0
    elif name == "rmsprop":
        rule, retention, weight = "rmsprop", betas[0], 1 - betas[0]
    elif name == "adagrad":
        rule, retention, weight = "rmsprop", 1.0, 1.0
    else:
        raise ValueError(f'The optimizer {name!r} is not supported on "vk"')
    return rule, _Numbers([retention], [weight], gradient_scale, weight_decay, 1, rate, eps, 0)


def _for_each_state(name: str, first: Tensor, second: Tensor | None) -> list[Tensor]:
    """AdEMAMix stacks its slow average, which the kernel takes last, with its first."""
    if second is None:
        return [first]
    return [first[0], second, first[1]] if name == "ademamix" else [first, second]


def optimizer_update_32bit(
    name: str,
    gradient: Tensor,
    parameter: Tensor,
    state1: Tensor,
    state2: Tensor | None,
    last_norm: Tensor | None,
    largest_share: float,
    parameter_norm: float,
    beta1: float,
    beta2: float,
    beta3: float,
    alpha: float,
    eps: float,
    weight_decay: float,
    step: int,
    rate: float,
    gradient_scale: float,
    skip_zeros: bool = False,
) -> None:
    rule, numbers = _rule(name, [beta1, beta2, beta3], alpha, eps, weight_decay, step, rate, gradient_scale, skip_zeros)
    states = _for_each_state(name, state1, state2)
    if largest_share <= 0 or name not in _TRUSTING:
        native.blockwise_step.default(rule, parameter, gradient, states, [], [], *numbers, None)
        return
    directions = torch.empty(parameter.shape, dtype=torch.float32, device=parameter.device)
    native.blockwise_step.default(rule, parameter, gradient, states, [], [], *numbers, directions)
    norm, limit = torch.linalg.vector_norm(directions), largest_share * parameter_norm
    if last_norm is not None:
        last_norm.copy_(norm)
    directions.mul_(torch.where(norm > limit, limit / norm, 1) * -numbers.rate)
    parameter.data.copy_(directions.add_(parameter.data, alpha=numbers.decay))


def optimizer_update_8bit_blockwise(
    name: str,
    gradient: Tensor,
    parameter: Tensor,
    state1: Tensor,
    state2: Tensor | None,
    beta1: float,
    beta2: float,
    beta3: float,
    alpha: float,
    eps: float,
    step: int,
    rate: float,
    table1: Tensor,
    table2: Tensor | None,
    absmax1: Tensor,
    absmax2: Tensor | None,
    weight_decay: float,
    gradient_scale: float,
    skip_zeros: bool = False,
) -> None:
    rule, numbers = _rule(name, [beta1, beta2, beta3], alpha, eps, weight_decay, step, rate, gradient_scale, skip_zeros)
    states, absmax = _for_each_state(name, state1, state2), _for_each_state(name, absmax1, absmax2)
    tables = [table1, table2, table1][: len(states)]
    native.blockwise_step.default(rule, parameter, gradient, states, absmax, tables, *numbers, None)
