import math

import pytest
import torch
import torch.nn.functional as F
from torch import distributions

from tests.support import assert_close, assert_matches_cpu, noise, to_device

COUNT = 20_001
# Kolmogorov's and Smirnov's distance, and a mean's error in standard deviations, are this large once in 10^5.
DISTANCE = 2.5 / math.sqrt(COUNT)
ERROR = 4.5 / math.sqrt(COUNT)

CONTINUOUS = {
    "uniform": (lambda x: x.uniform_(-2, 3), distributions.Uniform(-2.0, 3.0)),
    "normal": (lambda x: x.normal_(1, 2), distributions.Normal(1.0, 2.0)),
    "log_normal": (lambda x: x.log_normal_(0.5, 0.7), distributions.LogNormal(0.5, 0.7)),
    "exponential": (lambda x: x.exponential_(3), distributions.Exponential(3.0)),
    "cauchy": (lambda x: x.cauchy_(-1, 0.5), distributions.Cauchy(-1.0, 0.5)),
}


def blank(*shape, dtype=torch.float32):
    if dtype == torch.float64 and not torch.vk.get_device_properties().has_float64:
        pytest.skip("the device has no float64")
    return torch.empty(shape or COUNT, dtype=dtype, device="vk")


def assert_follows(samples, distribution):
    levels = distribution.cdf(samples.cpu().double().flatten())
    assert (levels.sort().values - torch.linspace(0, 1, len(levels))).abs().max() < DISTANCE
    for lag in (1, 2, 4):
        assert torch.corrcoef(torch.stack([levels[lag:], levels[:-lag]]))[0, 1].abs() < ERROR


def assert_frequency(happened, probability):
    assert abs(happened.cpu().double().mean() - probability) <= ERROR * math.sqrt(probability * (1 - probability))


def philox(seed, block, offset):
    counter = [block & 0xFFFFFFFF, block >> 32, offset & 0xFFFFFFFF, offset >> 32]
    for step in range(10):
        keys = [(word + step * bump) & 0xFFFFFFFF for word, bump in ((seed, 0x9E3779B9), (seed >> 32, 0xBB67AE85))]
        first, second = counter[0] * 0xD2511F53, counter[2] * 0xCD9E8D57
        counter = [second >> 32 ^ counter[1] ^ keys[0], second, first >> 32 ^ counter[3] ^ keys[1], first]
        counter = [word & 0xFFFFFFFF for word in counter]
    return counter


def test_every_device_draws_the_bits_of_philox():
    assert philox(0, 0, 0) == [0x6627E8D5, 0xE169C58D, 0xBC57AC4C, 0x9B00DBD8]  # Random123's known answer.
    seed = 0x1234_5678_9ABC_DEF0
    generator = torch.Generator("vk").manual_seed(seed)
    for offset in range(2):
        drawn = blank(1030, dtype=torch.int64).random_(-(2**63), None, generator=generator)
        words = [word for block in range(515) for word in philox(seed, block, offset)]
        assert drawn.cpu().view(torch.uint32).tolist() == words


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.float64], ids=str)
@pytest.mark.parametrize("name", CONTINUOUS)
def test_continuous_distributions(name, dtype):
    fill, distribution = CONTINUOUS[name]
    assert_follows(fill(blank(dtype=dtype)), distribution)


def test_a_seed_repeats_and_the_stream_advances():
    def draw_twice():
        torch.manual_seed(7)
        return torch.rand(50, device="vk").cpu(), torch.rand(50, device="vk").cpu()

    first, second = draw_twice()
    assert not set(first.tolist()) & set(second.tolist())
    torch.testing.assert_close(draw_twice(), (first, second), rtol=0, atol=0)


@pytest.mark.parametrize("where", [slice(1, 38), slice(2, 76, 2)], ids=["unaligned", "gaps"])
def test_a_view_gets_the_same_numbers_and_its_neighbours_none(where):
    expected, actual = torch.zeros(80), torch.zeros(80, device="vk")
    expected[where] = blank(37).normal_(generator=torch.Generator("vk").manual_seed(1)).cpu()
    actual[where].normal_(generator=torch.Generator("vk").manual_seed(1))
    assert_close(actual, expected, exact=True)


def test_uniform_never_rounds_to_its_upper_bound():
    drawn = blank(dtype=torch.bfloat16).uniform_(1, 2).cpu()
    assert (drawn.min(), drawn.max()) == (1, 2 - 2**-7)


def test_complex_normal_has_unit_variance():
    parts = torch.view_as_real(torch.randn(COUNT, dtype=torch.cfloat, device="vk"))
    assert_follows(parts, distributions.Normal(0.0, math.sqrt(0.5)))


def test_normal_takes_tensors_for_either_parameter():
    mean, std = torch.full((COUNT,), 3.0, device="vk"), torch.full((COUNT,), 0.5, device="vk")
    for arguments in ((mean, 0.5), (3.0, std), (mean, std)):
        assert_follows(torch.normal(*arguments), distributions.Normal(3.0, 0.5))


@pytest.mark.parametrize("dtype", [torch.bool, torch.bfloat16, torch.int64], ids=str)
def test_bernoulli(dtype):
    for p in (0, 0.3, 1):
        assert_frequency(blank(dtype=dtype).bernoulli_(p), p)
    chances = torch.tensor([0, 0.02, 0.6, 1])
    for p in (chances, chances.to("vk")):
        drawn = blank(COUNT, 4, dtype=dtype).bernoulli_(p).cpu()
        for column, chance in zip(drawn.t(), chances.tolist(), strict=True):
            assert_frequency(column, chance)


@pytest.mark.parametrize("dtype", [torch.float32, torch.int32], ids=str)
def test_geometric(dtype):
    drawn = blank(dtype=dtype).geometric_(0.25).cpu()
    assert drawn.min() == 1
    for trials in (1, 2, 7):
        assert_frequency(drawn == trials, 0.25 * 0.75 ** (trials - 1))


@pytest.mark.parametrize(
    ("dtype", "low", "high"), [(torch.int8, -3, 4), (torch.float16, 10, 13), (torch.int64, -(2**62), 2**63 - 1)]
)
def test_integers_cover_their_range_evenly(dtype, low, high):
    drawn = torch.randint(low, high, (COUNT,), dtype=dtype, device="vk").cpu().long()
    assert low <= drawn.min() <= drawn.max() < high
    for bound in (low + (high - low) // 3, high - (high - low) // 3):
        assert_frequency(drawn < bound, (bound - low) / (high - low))


@pytest.mark.parametrize(
    ("dtype", "largest"), [(torch.bool, 1), (torch.uint8, 255), (torch.int8, 127), (torch.bfloat16, 256)]
)
def test_random_defaults_to_the_range_of_the_dtype(dtype, largest):
    assert blank(dtype=dtype).random_().cpu().long().unique().tolist() == list(range(largest + 1))


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_dropout_scales_what_it_keeps_and_its_gradient(dtype):
    x, upstream = noise(59, 339, dtype=dtype).t().requires_grad_(), noise(339, 59, dtype=dtype)
    on_device = to_device(x)
    y, mask = torch.native_dropout(on_device, 0.2, True)
    y.backward(to_device(upstream))
    assert y.stride() == x.stride()
    assert_frequency(mask, 0.8)
    assert_close(y, x * mask.cpu() * 1.25)
    assert_close(on_device.grad, upstream * mask.cpu() * 1.25)


@pytest.mark.parametrize(("p", "train"), [(0.0, True), (1.0, True), (0.5, False)])
def test_dropout_that_leaves_nothing_to_chance(p, train):
    assert_matches_cpu(torch.native_dropout, noise(5, 14)[:, ::2].requires_grad_(), p, train)
    assert_matches_cpu(F.dropout, noise(0, 3), p, train)


def test_a_probability_out_of_range_is_reported():
    with pytest.raises(RuntimeError, match="every probability"):
        torch.bernoulli(torch.tensor([0.5, 1.5], device="vk")).cpu()


def test_a_generator_of_another_device_is_refused():
    with pytest.raises(RuntimeError, match="generator"):
        blank(3).uniform_(generator=torch.Generator())
