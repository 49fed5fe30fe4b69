"""Run by test_large.py with a low TORCH_VK_INDEX_LIMIT, so that these small tensors count as large."""

import pytest
import torch
import torch.nn.functional as F

from tests.support import assert_matches_cpu, noise


def spread(x):
    """Rows far longer than a group's tile."""
    return x.flatten().repeat(9)


def positions(x):
    return torch.arange(len(x), device=x.device) % 7


QUICK = {
    "argmax": lambda x: spread(x).argmax(),
    "sum over strides": lambda x: x.view(7, 10, 9, 7)[:, ::2].sum((0, 2)),
    "cummax": lambda x: spread(x).cummax(0),
    "softmax": lambda x: x.softmax(0),
    "group_norm": lambda x: F.group_norm(x.view(7, 10, 63), 2),
    "sort": lambda x: spread(x).bfloat16().sort(stable=True),
    "nonzero": lambda x: (x > 0).nonzero(),
    "searchsorted": lambda x: torch.searchsorted(x[0].abs().cumsum(0).round(), x.round()),
    "index_add": lambda x: x.index_add(0, positions(x), x),
    "addmm": lambda x: torch.addmm(x[0, :2], x[:2], x[2:4].t(), alpha=2, beta=3),
    "activation": lambda x: torch._addmm_activation(x.data[:45, 0], x.data[:2], x.data[2:47].t(), alpha=2),
    "fft": lambda x: torch.fft.fft(x.view(2, 35, 63)[..., :3], dim=1),
}
THOROUGH = {
    "count_nonzero": lambda x: (x > 0).count_nonzero(0),
    "var": lambda x: (x.var(), x.var(0), x.var(1)),
    "max": lambda x: (x.max(0), x.t().max(0)),
    "cumsum": lambda x: (x.cumsum(0), spread(x).cumsum(0)),
    "long softmax": lambda x: spread(x).log_softmax(0),
    "layer_norm": lambda x: F.layer_norm(x, [63], x[0], x[1]),
    "batch_norm": lambda x: F.batch_norm(x, None, None, x[0], x[1], training=True),
    "sort of long items": lambda x: spread(x).sort(stable=True, descending=True),
    "tiled merge": lambda x: x.flatten().repeat(120).sort(stable=True),
    "topk": lambda x: x.topk(3, 0),
    "index_reduce": lambda x: x.index_reduce(0, positions(x), x, "mean"),
    "product": lambda x: x[:50].t() @ x[20:],
    "complex product": lambda x: (x[:2] + 1j * x[2:4]).conj() @ (x[:3] * 1j).mH,
    "prime fft": lambda x: torch.fft.rfft2(x[:11, :13]),
}


@pytest.mark.parametrize("name", QUICK | THOROUGH)
def test_case(name, request):
    full = request.config.getoption("--full")
    if name in THOROUGH and not full:
        pytest.skip("needs --full")
    x = noise(70, 63).requires_grad_(full and name != "sort")
    assert_matches_cpu((QUICK | THOROUGH)[name], x, sums=True)
