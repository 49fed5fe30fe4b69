"""The tests' own comparisons refuse wrong answers, however small the right ones are."""

import subprocess

import pytest
import torch

from tests.conftest import seed_of_commit
from tests.op_db.cases import Call
from tests.op_db.judge import value_fault
from tests.op_db.rules import Rule
from tests.op_db.run import run
from tests.support import assert_close, assert_matches_cpu, noise
from tests.support.terms import size_of_terms

SMALL = [(torch.bfloat16, 1e-3), (torch.bfloat16, 1e-12), (torch.float16, 1e-5), (torch.float32, 1e-12)]


def spoiled(function, spoil):
    return lambda x: function(x) if x.is_cpu else spoil(function(x))


@pytest.mark.parametrize(("dtype", "size"), SMALL)
def test_zeros_do_not_pass_for_small_sums(dtype, size):
    x = (noise(50, 40) * size).to(dtype)
    with pytest.raises(AssertionError, match="not close"):
        assert_close(torch.zeros_like(x), x, sums=True)
    with pytest.raises(AssertionError, match="not close"):
        assert_matches_cpu(spoiled(lambda x: x.mean(1), torch.zeros_like), x, sums=True)

    call = Call("plain", torch.mean, (x, 1), {})
    actual = run(call, "cpu")
    actual.results[0].zero_()
    assert "differ" in value_fault(call, actual, run(call, "cpu"), Rule(sums=True))


def test_zeros_do_not_pass_for_the_small_gradient_of_large_operands():
    def mean_without_gradient(x):
        return x.mean() if x.is_cpu else x.detach().mean() + 0 * x.sum()

    with pytest.raises(AssertionError, match="not close"):
        assert_matches_cpu(mean_without_gradient, noise(5000, dtype=torch.bfloat16).requires_grad_(), sums=True)


def test_a_sum_that_cancels_is_judged_by_its_terms():
    x = torch.tensor([1e-3, 2e-3, -1e-3, -2e-3])
    assert_matches_cpu(spoiled(torch.sum, lambda total: total + 1e-9), x, sums=True)
    with pytest.raises(AssertionError, match="not close"):
        assert_matches_cpu(spoiled(torch.sum, lambda total: total + 1e-6), x, sums=True)


def test_a_tie_is_no_large_term():
    x = torch.full((9,), 1e-3, dtype=torch.float64)
    assert size_of_terms(lambda: x * (x == x.flip(0).max())) < 1e-2


def test_the_seed_follows_the_commit(tmp_path):
    assert seed_of_commit(tmp_path) == "0"
    git = ["git", "-C", tmp_path, "-c", "user.name=Test", "-c", "user.email=test@example.org"]
    try:
        subprocess.run([*git, "init", "--quiet"], check=True)
    except FileNotFoundError:
        pytest.skip("there is no git")
    seeds = {"0"}
    for message in "ab":
        subprocess.run([*git, "commit", "--quiet", "--allow-empty", "--no-gpg-sign", "-m", message], check=True)
        seeds.add(seed_of_commit(tmp_path))
    assert len(seeds) == 3
