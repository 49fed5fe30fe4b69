import pytest
import torch
import torch.nn.functional as F

from tests.support import assert_close, assert_matches_cpu, noise


def test_strided_running_statistics_are_updated():
    def run(x, running):
        return F.batch_norm(x, running[:, 0], running[:, 1], training=True), running

    assert_matches_cpu(run, noise(9, 4, 6)[:, :, ::2], torch.rand(4, 2))


def test_the_updating_form_writes_into_given_tensors():
    def run(x, mean, variance):
        out = {name: x.new_empty(0) for name in ("out", "save_mean", "save_invstd", "reserve")}
        torch.ops.aten._batch_norm_with_update.out(x, None, None, mean, variance, 0.3, 1e-5, **out)
        return out, mean, variance

    assert_matches_cpu(run, noise(9, 4, 6), noise(4), torch.rand(4))


def test_statistics_alone():
    def run(x, mean, variance):
        return torch.batch_norm_update_stats(x, mean, variance, 0.3), mean, variance

    assert_matches_cpu(run, noise(9, 4, 6), noise(4), torch.rand(4))


def test_parameters_left_on_the_cpu_are_refused():
    with pytest.raises(RuntimeError, match=r"batch_norm.*vk:0 and cpu"):
        torch.nn.BatchNorm1d(3)(noise(4, 3).to("vk"))


def test_given_statistics_normalize_into_a_strided_out():
    x, weight, bias, mean, rstd = noise(9, 4, 6), *torch.rand(4, 4) + 0.5
    out = torch.zeros(6, 4, 9).vk().permute(2, 1, 0)
    torch.batch_norm_elemt(x.vk(), weight.vk(), bias.vk(), mean.vk(), rstd.vk(), 0, out=out)
    assert_close(out, (x - mean[:, None]) * (rstd * weight)[:, None] + bias[:, None])
