"""Sizes past one block, crowded batches and singular matrices, which op_db's small samples do not reach."""

import itertools

import pytest
import torch
from torch import linalg

from tests.support import assert_close, assert_matches_cpu, matmul_precision, noise, to_device


def well_conditioned(*shape, dtype=torch.float32):
    """Its rows are shuffled, so that it needs pivoting."""
    order = shape[-1]
    return (noise(*shape, order, dtype=dtype) / order**0.5 + 4 * torch.eye(order))[..., torch.randperm(order), :]


def positive_definite(*shape, dtype=torch.float32):
    a = well_conditioned(*shape, dtype=dtype)
    return a @ a.mH


@pytest.mark.parametrize("shape", [(2, 100), (1500, 3), (300, 12)], ids=str)
def test_cholesky(shape, dtype):
    a = positive_definite(*shape, dtype=dtype)
    unread = torch.full_like(a, torch.nan)
    assert_matches_cpu(linalg.cholesky, a.tril() + unread.triu(1), sums=True)
    assert_matches_cpu(linalg.cholesky, a.triu() + unread.tril(-1), upper=True, sums=True)


def test_cholesky_names_the_first_minor_that_is_not_positive():
    a = positive_definite(4, 100)
    a[0, 0, 0] = a[1, 40, 40] = a[1, 70, 70] = -1
    a[2, 99, 99] = torch.nan
    assert linalg.cholesky_ex(a.to("vk")).info.tolist() == [1, 41, 100, 0]
    with pytest.raises(linalg.LinAlgError, match="leading minor of order 41"):
        linalg.cholesky(a[1].to("vk"))


@pytest.mark.parametrize("shape", [(2, 100, 100), (1100, 40), (40, 100), (1500, 3, 3), (70, 12, 9)], ids=str)
def test_lu_reconstructs_with_bounded_multipliers(shape, dtype):
    a = noise(*shape, dtype=dtype)
    p, lower, upper = (factor.cpu() for factor in linalg.lu(a.to("vk")))
    assert_close(p @ lower @ upper, a, sums=True)
    assert lower.abs().max() <= (2**0.5 if dtype.is_complex else 1)


def test_lu_picks_the_cpus_pivots():
    a = well_conditioned(2, 100)
    a[1] = torch.eye(100)
    a[1, [20, 60], 0] = -2  # A tie goes to the first.
    assert_matches_cpu(linalg.lu_factor, a, sums=True)


def test_lu_without_pivoting():
    a = positive_definite(100)
    _, lower, upper = linalg.lu(a.to("vk"), pivot=False)
    assert_close(lower.cpu() @ upper.cpu(), a, sums=True)


def test_singular_matrices_are_reported():
    a = well_conditioned(3, 100)
    a[0, :, 50] = a[0, :, 80] = a[1, :, 0] = 0
    assert linalg.lu_factor_ex(a.to("vk")).info.tolist() == [51, 1, 0]
    assert linalg.det(a[:2].to("vk") / 4).tolist() == [0, 0]
    with pytest.raises(linalg.LinAlgError, match="singular"):
        linalg.inv(torch.tensor([[1.0, 2.0], [2.0, 4.0]], device="vk"))
    with pytest.raises(linalg.LinAlgError, match="diagonal element 2 is zero"):
        torch.cholesky_inverse(torch.tensor([[1.0, 0.0], [2.0, 0.0]], device="vk"))


@pytest.mark.parametrize("pivot", [0, 4, -7])
def test_a_pivot_out_of_range_raises(pivot):
    factors, pivots = torch.eye(3, device="vk"), torch.tensor([1, pivot, 3], dtype=torch.int32, device="vk")
    with pytest.raises(IndexError, match="lu_solve"):
        linalg.lu_solve(factors, pivots, factors).cpu()
    with pytest.raises(IndexError, match="lu_unpack"):
        torch.lu_unpack(factors, pivots).P.cpu()


@pytest.mark.parametrize(("upper", "left", "unit"), list(itertools.product([False, True], repeat=3)))
def test_triangular_solve_reads_only_its_triangle(upper, left, unit, dtype):
    a = positive_definite(72, dtype=dtype) / 16
    a += torch.full_like(a, torch.nan).tril(unit - 1) if upper else torch.full_like(a, torch.nan).triu(1 - unit)
    b = noise(2, 72, 40, dtype=dtype)
    b = b if left else b.mT
    assert_matches_cpu(linalg.solve_triangular, a, b, upper=upper, left=left, unitriangular=unit, sums=True)


@pytest.mark.parametrize("upper", [False, True])
def test_triangular_solve_of_one_long_vector(upper, dtype):
    a, b = (noise(301, 301, dtype=dtype) / 50 + 2 * torch.eye(301)).conj(), noise(301, 1, dtype=dtype)
    assert_matches_cpu(linalg.solve_triangular, a, b, upper=upper, sums=True)
    assert_matches_cpu(linalg.solve_triangular, a.mT, b, upper=upper, unitriangular=True, sums=True)


def test_triangular_solve_takes_the_triangles_dtype():
    assert_matches_cpu(linalg.solve_triangular, positive_definite(5), torch.eye(5).long(), upper=True, sums=True)


def test_triangular_solve_honours_lazy_bits():
    views = [lambda x: x, torch.conj, torch._neg_view, lambda x: x.mH, lambda x: x.mT]
    a, b = positive_definite(5, dtype=torch.cfloat), noise(5, 5, dtype=torch.cfloat)
    for view_a, view_b, left in itertools.product(views, views, [False, True]):
        assert_matches_cpu(linalg.solve_triangular, view_a(a), view_b(b), upper=True, left=left, sums=True)


@pytest.mark.parametrize("shape", [(2, 72), (1500, 3)], ids=str)
def test_solvers_and_their_gradients(shape, dtype):
    a, b = well_conditioned(*shape, dtype=dtype).requires_grad_(), noise(shape[-1], 4, dtype=dtype).requires_grad_()
    assert_matches_cpu(linalg.solve, a, b, sums=True)
    assert_matches_cpu(linalg.inv, a, sums=True)
    assert_matches_cpu(linalg.slogdet, a, sums=True)
    factor = linalg.cholesky(positive_definite(*shape, dtype=dtype))
    assert_matches_cpu(torch.cholesky_solve, b.detach(), factor, sums=True)
    assert_matches_cpu(torch.cholesky_inverse, factor, sums=True)


def test_complex_blocks_are_conjugated():
    a = positive_definite(40, dtype=torch.cfloat)
    assert_matches_cpu(lambda a: torch.cholesky_solve(a, linalg.cholesky(a)), a, sums=True)


def test_lowered_matmul_precision_leaves_factorizations_exact():
    a = to_device(positive_definite(512))
    exact = linalg.cholesky(a)
    with matmul_precision("medium"):
        assert torch.equal(linalg.cholesky(a), exact)


def test_reflections_in_several_blocks(dtype):
    reflectors, tau = torch.geqrf(noise(272, 264, dtype=dtype))
    tau[7] = 0
    assert_matches_cpu(linalg.householder_product, reflectors, tau, sums=True)
    assert_matches_cpu(torch.ormqr, reflectors, tau, noise(8, 272, dtype=dtype), left=False, sums=True)


@pytest.mark.parametrize(
    "product", [linalg.householder_product, lambda a, tau: torch.ormqr(a, tau, a.detach(), left=False)]
)
def test_the_gradient_of_a_reflection_that_has_no_inverse(product):
    """With v = (1, 1, 0) and tau = 1/2, I - tau v v^T is a projection."""

    def gradients(function, device):
        a = torch.tensor([[9.0, 9, 9], [1, 9, 9], [0, 3, 9]], device=device, requires_grad=True)
        tau = torch.tensor([0.5, 2, 3], device=device, requires_grad=True)
        return torch.autograd.grad(function(a, tau).square().sum(), (a, tau))

    def by_definition(a, tau):
        v, q = a.tril(-1) + torch.eye(3), torch.eye(3)
        for column, factor in zip(v.T, tau, strict=True):
            q = q - factor * torch.outer(q @ column, column)
        return q if product is linalg.householder_product else a.detach() @ q

    for actual, expected in zip(gradients(product, "vk"), gradients(by_definition, "cpu"), strict=True):
        assert_close(actual, expected, sums=True)


def test_reflections_with_gradients_stay_float32_and_check_their_arguments():
    reflectors, tau = (t.to("vk") for t in torch.geqrf(noise(272, 264)))
    expected = linalg.householder_product(reflectors, tau)
    with matmul_precision("medium"), torch.autocast("vk"):
        assert_close(linalg.householder_product(reflectors.requires_grad_(), tau), expected.cpu(), sums=True)
    with pytest.raises(RuntimeError, match="must be greater than or equal to"):
        linalg.householder_product(reflectors.mT, tau)


def test_matrix_exp_scales_each_matrix_by_its_own_norm(dtype):
    a = noise(6, 8, 8, dtype=dtype)
    a = (a - a.mH) * torch.tensor([0, 1e-4, 0.1, 1, 3, 1]).view(-1, 1, 1)
    a[5, 1, 2] = torch.inf
    result = linalg.matrix_exp(a.to("vk"))
    assert_close(result[:5], linalg.matrix_exp(a[:5]), sums=True)
    assert result[5].isnan().all()
