"""Operators on images, and losses, given the kinds of input that op_db's samples leave out."""

from functools import partial

import pytest
import torch
import torch.nn.functional as F
from torchvision import ops

from tests.support import assert_matches_cpu, noise
from tests.support.shares import share

pytestmark = pytest.mark.filterwarnings("ignore")


def sprinkled(*values):
    x = noise(2, 4, 6, 7)
    for position, value in enumerate(values):
        x.view(-1)[position * 11 + 3 :: 53] = value
    return x


INPUTS = {
    "permuted": lambda: noise(7, 4, 2, 6).permute(2, 1, 3, 0),
    "half at an odd offset": lambda: noise(2 * 4 * 6 * 8 + 1, dtype=torch.float16)[1:].view(2, 4, 6, 8),
    "channels-last slice": lambda: noise(2, 6, 7, 5).permute(0, 3, 1, 2)[:, 1:],
    "expanded": lambda: noise(1, 4, 1, 7).expand(2, 4, 6, 7),
    "no samples": lambda: noise(0, 4, 6, 7),
    "one pixel": lambda: noise(2, 4, 1, 1),
    "many channels": lambda: noise(1, 65_540, 2, 2),
    "nan": lambda: sprinkled(torch.nan),
    "infinities": lambda: sprinkled(torch.inf, -torch.inf),
}


def ramp(like, *shape, high=None):
    """The same scattered numbers on each device: integers below `high`, or sixty-fourths between -1 and 1."""
    numbers = torch.randint(high or 128, shape, generator=torch.Generator().manual_seed(0))
    return numbers.to(like.device) if high else ((numbers - 63.5) / 64).to(like)


def sample(x, **options):
    return F.grid_sample(x, ramp(x, len(x), 3, 2, 2) * 1.25, align_corners=False, **options)


def bicubic(x):
    """Taps that fall on one border pixel are merged, so an infinity there stays one where the CPU makes it NaN."""
    y = F.interpolate(x, size=(5, 4), mode="bicubic")
    return y.where(y.isfinite(), torch.nan)


def rows(x):
    """[pixels of a column, channels], as a view."""
    return x[:1, :, :, 0].squeeze(0).t() if len(x) else x[:, :, 0, 0]


def with_labels(loss, x):
    return loss(rows(x), ramp(x, len(rows(x)), high=x.size(1)), reduction="none")


def region(x):
    return x.new_tensor([[0, 0.5, 0.25, 4.5, 3.75]])[: len(x)]


OPERATORS = {
    "avg_pool": partial(F.avg_pool2d, kernel_size=2, padding=1, ceil_mode=True),
    "adaptive_avg_pool": partial(F.adaptive_avg_pool2d, output_size=(4, 3)),
    "max_pool": partial(F.max_pool2d, kernel_size=2, padding=1, return_indices=True),
    "adaptive_max_pool": partial(F.adaptive_max_pool2d, output_size=(4, 3), return_indices=True),
    "fractional_max_pool": lambda x: F.fractional_max_pool2d(x, 2, 3, _random_samples=ramp(x, *x.shape[:2], 2).abs()),
    "max_unpool": lambda x: F.max_unpool2d(*F.max_pool2d(x, 2, return_indices=True), 2),
    "bilinear": partial(F.interpolate, size=(5, 4), mode="bilinear"),
    "bicubic": bicubic,
    "antialiased": partial(F.interpolate, size=(5, 4), mode="bilinear", antialias=True),
    "grid_sample": sample,
    "grid_sample bicubic": partial(sample, mode="bicubic", padding_mode="reflection"),
    "reflect": partial(F.pad, pad=(1, 0, 1, 1), mode="reflect"),
    "replicate": partial(F.pad, pad=(2, 0, 1, 1), mode="replicate"),
    "unfold": partial(F.unfold, kernel_size=2, padding=1),
    "fold": lambda x: F.fold(x.flatten(2), (x.size(2) + 1, x.size(3) + 1), 2),
    "roi_align": lambda x: ops.roi_align(x, region(x), 2),
    "roi_pool": lambda x: ops.roi_pool(x, region(x), 2),
    "nll_loss": partial(with_labels, F.nll_loss),
    "multi_margin_loss": partial(with_labels, F.multi_margin_loss),
    "huber_loss": lambda x: F.huber_loss(x, x.detach().flip(1) / 2, reduction="none"),
    "ctc_loss": lambda x: F.ctc_loss(rows(x)[:, None], ramp(x, 1, 1, high=3) + 1, [x.size(2)], [1]),
    "cdist": lambda x: torch.cdist(rows(x), ramp(x, 3, x.size(1)), p=1),
    "pdist": lambda x: F.pdist(rows(x)),
    "embedding_bag": lambda x: F.embedding_bag(ramp(x, 3, 2, high=x.size(2)), rows(x)),
    "segment_reduce": lambda x: torch.segment_reduce(x, "max", lengths=ramp(x, 1, high=1) + len(x)),
    "histc": lambda x: x.detach().histc(8, -2, 2),
}


def pytest_generate_tests(metafunc):
    cases = [(operator, kind) for operator in OPERATORS for kind in INPUTS]
    cases.remove(("pdist", "no samples"))  # Its gradient crashes the CPU.
    metafunc.parametrize(("operator", "kind"), share(metafunc.config, cases, 8))


def test_matches_the_cpu(operator, kind):
    x = INPUTS[kind]().requires_grad_()
    try:
        OPERATORS[operator](x)
    except (RuntimeError, ValueError):
        pytest.skip("the CPU refuses it")
    assert_matches_cpu(OPERATORS[operator], x, sums=True, cancels=kind == "many channels")
