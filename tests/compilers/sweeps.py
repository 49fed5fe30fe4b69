"""Every tiling that attention is offered. They take ten minutes a GPU, so they wait for a pattern with "sweep"."""

from functools import partial

import torch.nn.functional as F

from tests.compilers.hot import FLOATS, Case
from tests.support.tilings import each_candidate


def under_every_tiling(launch, new):
    each_candidate(partial(launch, new))


def attention(head_size, form, new):
    mask = new(1024, 1024) if "masked" in form else None
    options = {"is_causal": mask is None, "dropout_p": 0.1 if "dropout" in form else 0, "enable_gqa": True}
    # The keys' and the values' gradients have tilings of their own, apart and together.
    for wanted in "kv", "k", "v":
        tensors = [new(4, 16 if name == "q" else 4, 1024, head_size).requires_grad_(name in wanted) for name in "qkv"]
        result = F.scaled_dot_product_attention(*tensors, mask, **options)
        result.backward(new(*result.shape))


def decoding(head_size, new):
    cache = new(1, 8, 4096, head_size)
    F.scaled_dot_product_attention(new(1, 32, 1, head_size), cache, cache, new(1, 4096), enable_gqa=True)


SIZES = 40, 80, 100, 128, 160, 256
FORMS = "causal", "masked", "dropout", "masked with dropout"
LAUNCHES = {f"{size}, {form}": partial(attention, size, form) for size in SIZES for form in FORMS}
LAUNCHES |= {f"{size}, decoding": partial(decoding, size) for size in SIZES}
SWEEPS = {f"sweep of attention {name}": Case(partial(under_every_tiling, f), FLOATS) for name, f in LAUNCHES.items()}
