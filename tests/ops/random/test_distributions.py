"""The draws that take a tensor of parameters. test_random.py has those that take numbers."""

import math

import pytest
import torch
from scipy import stats
from torch import distributions

from tests.support import needs_dtype

COUNT = 20_000
DISTANCE = 2.5 / math.sqrt(COUNT)  # Kolmogorov's and Smirnov's is this large once in 10^5.


def repeated(value, dtype=torch.float32):
    needs_dtype(dtype)
    return torch.tensor(value, dtype=dtype).vk().expand(COUNT, *torch.tensor(value).shape)


def assert_follows(samples, distribution):
    values, counts = samples.cpu().double().unique(return_counts=True)
    assert abs(distribution.cdf(values.numpy()) - (counts.cumsum(0) / COUNT).numpy()).max() < DISTANCE


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
def test_gamma(dtype):
    for shape in (0.1, 0.9, 1.0, 2.5, 1e3, 1e7):
        assert_follows(torch._standard_gamma(repeated(shape, dtype)), stats.gamma(shape))


def test_dirichlet_has_beta_marginals():
    drawn = torch._sample_dirichlet(repeated([0.5, 2.0, 7.0]))
    for column, shape in zip(drawn.t(), (0.5, 2.0, 7.0), strict=True):
        assert_follows(column, stats.beta(shape, 9.5 - shape))


def test_tiny_concentrations_still_sum_to_one_and_favour_nobody():
    drawn = torch._sample_dirichlet(repeated([1e-4, 1e-4])).cpu()
    torch.testing.assert_close(drawn.sum(1), torch.ones(COUNT))
    assert_follows(drawn[:, 0].round(), stats.bernoulli(0.5))


def test_poisson():
    for rate in (0.0, 0.3, 9.9, 10.0, 47.5, 1e6):
        assert_follows(torch.poisson(repeated(rate)), stats.poisson(rate))


def test_binomial():
    for trials, p in ((0, 0.5), (5, 0.0), (5, 1.0), (1, 0.3), (19, 0.5), (20, 0.5), (100, 0.83), (10**6, 0.2)):
        assert_follows(torch.binomial(repeated(float(trials)), repeated(p)), stats.binom(trials, p))


def test_a_negative_rate_is_reported():
    with pytest.raises(RuntimeError, match="non-negative"):
        torch.poisson(repeated(-1.0)).cpu()


DRAWS = {
    "gamma": torch._standard_gamma,
    "poisson": torch.poisson,
    "binomial": lambda x: torch.binomial(x, x / 100),
    "dirichlet": lambda x: torch._sample_dirichlet(x.view(-1, 100)).flatten(),
    "multinomial": lambda x: x.multinomial(COUNT, replacement=True),
    "randperm": lambda x: torch.randperm(len(x), device=x.device),
}


@pytest.mark.parametrize("name", DRAWS)
def test_each_replay_of_a_graph_draws_anew(name):
    parameter, graph = repeated(30.0), torch.vk.Graph()
    with torch.vk.graph(graph):
        drawn = DRAWS[name](parameter)
    replays = torch.stack([graph.replay() or drawn.cpu().float() for _ in range(2)])
    assert replays.corrcoef()[0, 1].abs() < 4.5 / math.sqrt(COUNT)


def assert_slopes_match(function, *operands):
    """The expansions cancel, which in float32 costs the CPU up to five digits, as it does a device without float64."""
    exact = function(*(t.double() for t in operands)).float()
    share = 1e-6 if torch.ops.torch_vk.has_float64() else 1e-2
    torch.testing.assert_close(function(*(t.vk() for t in operands)).cpu(), exact, rtol=share, atol=0)


def test_reparameterized_gradients_are_the_cpus():
    shapes = torch.logspace(-1, 2.5, 2000)
    assert_slopes_match(torch._standard_gamma_grad, shapes, torch._standard_gamma(shapes))
    pairs = torch.stack([shapes, shapes[torch.randperm(2000)]], 1)
    assert_slopes_match(torch._dirichlet_grad, torch._sample_dirichlet(pairs)[:, 0], shapes, pairs.sum(1))


# Each takes a vector of three numbers between zero and one.
CLASSES = {
    "Beta": lambda p: (p + 0.5, 2 - p),
    "Binomial": lambda p: (40, p),
    "Chi2": lambda p: (p * 9,),
    "ContinuousBernoulli": lambda p: (p,),
    "Dirichlet": lambda p: (p * 3,),
    "FisherSnedecor": lambda p: (p * 9, p + 20),
    "Gamma": lambda p: (p * 3, p),
    "Geometric": lambda p: (p,),
    "Gumbel": lambda p: (p, p),
    "HalfNormal": lambda p: (p,),
    "InverseGamma": lambda p: (p + 9, p),
    "Kumaraswamy": lambda p: (p + 1, p + 2),
    "Laplace": lambda p: (p, p),
    "LowRankMultivariateNormal": lambda p: (p, p[:, None], p),
    "Multinomial": lambda p: (7, p),
    "MultivariateNormal": lambda p: (p, p.diag() + 0.1),
    "NegativeBinomial": lambda p: (p * 9, p),
    "OneHotCategorical": lambda p: (p,),
    "Pareto": lambda p: (p, p + 9),
    "StudentT": lambda p: (p + 9, p, p),
    "Weibull": lambda p: (p, p + 1),
    "Wishart": lambda p: (p[0] + 5, p.diag() + 0.1),
}


@pytest.mark.parametrize("name", CLASSES)
def test_torch_distributions_have_their_means_and_densities(name, request):
    if not request.config.getoption("--full"):
        pytest.skip("needs --full")
    p = torch.tensor([0.2, 0.45, 0.7])
    ours, theirs = (getattr(distributions, name)(*CLASSES[name](numbers)) for numbers in (p.vk(), p))
    drawn = ours.sample((COUNT,))
    assert ((drawn.cpu().mean(0) - theirs.mean).abs() < 4.5 * (theirs.variance / COUNT).sqrt()).all()
    # Many densities are differences of large logarithms of gamma functions.
    torch.testing.assert_close(ours.log_prob(drawn[:50]).cpu(), theirs.log_prob(drawn[:50].cpu()), rtol=1e-4, atol=1e-4)
