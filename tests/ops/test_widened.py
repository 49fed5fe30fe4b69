"""Beside half types, counts, totals and probabilities stay in float32, so the answer is float32's, rounded."""

import pytest
import torch
import torch.nn.functional as F

from tests.support import assert_close, noise

MANY = 70_000  # Past the largest float16.
LABELS = torch.randint(3, (MANY,), generator=torch.Generator().manual_seed(0))


def labels(x):
    return LABELS.to(x.device)


def weights(x):
    return x.new_tensor([0.5, 1, 2])


def one_place(x):
    return labels(x) * 0


def tied(x):
    return x - x.detach()


def as_image(x):
    return x.t().reshape(1, 3, 250, 280)


def in_place(x):
    return x.new_zeros(1, 3).index_reduce_(0, one_place(x), x, "mean", include_self=False)


CASES = {
    "cross entropy": lambda x: F.cross_entropy(x, labels(x)),
    "cross entropy of an image": lambda x: F.cross_entropy(as_image(x), labels(x).view(1, 250, 280), weights(x)),
    "smoothed labels": lambda x: F.cross_entropy(x, labels(x), weights(x), ignore_index=0, label_smoothing=0.1),
    "smoothed classes": lambda x: F.cross_entropy(x.t(), labels(x)[:3], label_smoothing=0.1),
    "soft targets": lambda x: F.cross_entropy(x, F.one_hot(labels(x), 3).to(x.dtype)),
    "squared error": lambda x: F.mse_loss(x, torch.zeros_like(x)),
    "logits": lambda x: F.binary_cross_entropy_with_logits(x, torch.ones_like(x)),
    "soft margin": lambda x: F.soft_margin_loss(x, torch.ones_like(x)),
    "margins": lambda x: F.multi_margin_loss(x, labels(x), p=2),
    "cosine embedding": lambda x: F.cosine_embedding_loss(x.t(), x.t() + x.t().flip(1), x.new_ones(3)),
    "nanmean": lambda x: x.nanmean(0),
    "logsumexp": lambda x: tied(x).logsumexp(0),
    "variance": lambda x: x.var(0),
    "deviation": lambda x: torch.stack(torch.std_mean(x)),
    "norm": lambda x: torch.linalg.vector_norm(x * 8, 3),
    "covariance": lambda x: x.t().cov(),
    "tied maxima": lambda x: tied(x).amax(0),
    "tied median": lambda x: tied(x).max() + tied(x).median(),
    "pooling": lambda x: F.avg_pool2d(as_image(x), (250, 280)),
    "batch norm": lambda x: F.batch_norm(x, None, None, training=True).amax(0),
    "group norm": lambda x: F.group_norm(as_image(x), 1)[0, :, 0, 0],
    "bag": lambda x: F.embedding_bag(labels(x)[None], x[:3], mode="mean"),
    "scattered mean": lambda x: x[0, :1].detach().scatter_reduce(0, one_place(x), x[:, 0], "mean"),
    "scattered ties": lambda x: x.new_full((1,), -1).scatter_reduce(0, one_place(x), tied(x)[:, 0], "amax"),
    "indexed mean in place": in_place,
    "segment": lambda x: torch.segment_reduce(x, "mean", lengths=labels(x).new_tensor([MANY])),
}


def assert_like_float64(function, dtype):
    """The gradient is scaled as in training, which keeps it clear of the denormal numbers."""

    def run(x):
        result = function(x.requires_grad_())
        return result, *torch.autograd.grad(result, x, torch.full_like(result, 1024))

    x = (noise(MANY, 3) + 1).to(dtype)
    for ours, theirs in zip(run(x.to("vk")), run(x.double()), strict=True):
        assert ours.dtype == dtype
        # Several steps in a row may each round.
        error = (ours.cpu().double() - theirs).abs().max()
        assert error <= 4 * torch.finfo(dtype).eps * theirs.abs().max()


@pytest.mark.filterwarnings("ignore:index_reduce")
@pytest.mark.parametrize("name", CASES)
def test_many_float16_elements(name):
    assert_like_float64(CASES[name], torch.float16)


def test_inference_mode_widens_too():
    x = (noise(MANY, 3) + 1).half()
    with torch.inference_mode():
        assert_close(CASES["soft targets"](x.vk()), CASES["soft targets"](x.float()).half())
        assert_close(torch.nanmean(x.vk(), 0, out=x.vk().new_empty(0)), x.float().nanmean(0).half())


def test_a_count_of_labels_is_not_rounded_to_bfloat16():
    x = noise(257, 3, dtype=torch.bfloat16).vk()
    assert torch.ops.aten.nll_loss_forward(x, labels(x)[:257], None, 1, -100)[1].item() == 257


@pytest.mark.parametrize("drop", [F.dropout, F.dropout1d])
@pytest.mark.parametrize("inplace", [False, True])
def test_the_scale_of_dropout_is_not_rounded(drop, inplace):
    x = noise(40, 30, dtype=torch.bfloat16)
    dropped = drop(x.vk(), 0.1, inplace=inplace).cpu()
    assert 0.5 < (dropped != 0).float().mean() < 1
    assert_close(dropped, (x.float() * (1 / 0.9)).bfloat16().where(dropped != 0, 0), exact=True)


@pytest.mark.parametrize(("dtype", "rate"), [(torch.float16, 1e4), (torch.bfloat16, 1e37), (torch.float32, 1e37)])
def test_exponential_variates_are_never_zero(dtype, rate):
    assert torch.empty(20_000, dtype=dtype, device="vk").exponential_(rate).cpu().min() > 0


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32])
@pytest.mark.parametrize("replacement", [False, True])
def test_impossible_categories_are_never_drawn(dtype, replacement):
    limits = torch.finfo(dtype)
    chances = torch.zeros(200, 40, dtype=dtype)
    chances[:, 7] = limits.smallest_normal * (limits.eps if dtype == torch.float16 else 1)
    chances[:, 9] = chances[:, 7]
    chances[100:, 9] = limits.max
    for count in (1, 2):
        assert torch.multinomial(chances.vk(), count, replacement).unique().tolist() == [7, 9]


def test_large_float16_weights_are_drawn_evenly():
    counts = torch.multinomial(torch.full((4000, 4), 60_000.0).half().vk(), 1).cpu().flatten().bincount()
    assert (counts - 1000).abs().max() < 140  # Five deviations.
