"""Counts and squares that would leave their dtype's range."""

from unittest import mock

import torch
import torch.nn.functional as F
from torch.nn.modules._functions import SyncBatchNorm

from tests.support import assert_close, noise


def count_synchronized_batches_in_float32():
    def gather_from_one_rank(gathered, own, *_, **__):
        gathered[0].copy_(own)

    x, mean, variance = noise(70_000, 2).half() + 1, torch.zeros(2).half().vk(), torch.ones(2).half().vk()
    group = mock.Mock(_get_backend_name=lambda: "gloo")
    with mock.patch("torch.distributed.all_gather", gather_from_one_rank):
        result = SyncBatchNorm.apply(x.vk(), None, None, mean, variance, 1e-5, 1.0, group, 1)
    assert_close(result, F.batch_norm(x.float(), None, None, training=True).half(), sums=True)
    assert_close(mean, x.float().mean(0).half())


def count_labels_in_float32():
    def run(loss, x, labels):
        value = loss(x.requires_grad_(), labels)
        return value, *torch.autograd.grad(value, x, torch.full_like(value, 1024))

    x, labels = noise(70_000, 2).half() + 2, torch.randint(2, (70_000,))
    compiled = torch.compile(lambda x, labels: F.nll_loss(x, labels))
    for ours, theirs in zip(run(compiled, x.vk(), labels.vk()), run(F.nll_loss, x.float(), labels), strict=True):
        assert_close(ours, theirs.half(), sums=True)


def keep_tiny_norms():
    def norms(x):
        return x.norm(dim=1), x.std(1), *torch.std_mean(x, 1, correction=0)

    x = noise(3, 50) * torch.tensor([[1e-20], [1e-30], [1]])
    for ours, theirs in zip(torch.compile(norms)(x.vk()), norms(x.double()), strict=True):
        torch.testing.assert_close(ours.cpu(), theirs.float(), rtol=1e-4, atol=0)


def draw_exponential_variates_eagerly():
    draw = torch.compile(lambda x: torch.empty_like(x).exponential_(1e4))
    assert draw(torch.zeros(20_000).half().vk()).cpu().min() > 0
