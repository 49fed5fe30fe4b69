"""QR, eigenvalues, singular values and least squares. Vectors are not unique, so they are judged by residuals and
orthogonality, in float64."""

import pytest
import torch
from torch import linalg

from tests.support import assert_close, assert_matches_cpu, counting, noise

WIDE = torch.complex128


def orthogonal(rows, columns, dtype):
    return linalg.qr(noise(rows, columns, dtype=WIDE if dtype.is_complex else torch.float64)).Q


def with_values(values):
    def make(rows, columns, dtype):
        count = min(rows, columns)
        left = orthogonal(rows, count, dtype)
        right = left if rows == columns else orthogonal(columns, count, dtype)
        return (left * values(torch.arange(count).double(), count)) @ right.mH

    return make


def banded(diagonal, beside):
    def make(rows, columns, dtype):
        a = torch.zeros(rows, columns, dtype=torch.float64)
        a.diagonal().copy_(diagonal(torch.arange(min(rows, columns))))
        a.diagonal(1).fill_(beside)
        return a

    return make


KINDS = {
    "random": lambda rows, columns, dtype: noise(rows, columns, dtype=dtype),
    "graded": with_values(lambda i, n: 10 ** (-14 * i / n)),
    "low rank": with_values(lambda i, n: (i < 2).double()),
    "equal values": with_values(lambda i, n: 1 + 0 * i),
    "close values": with_values(lambda i, n: 1 + 1e-7 * i),
    "ones": lambda rows, columns, dtype: torch.ones(rows, columns),
    "zeros": lambda rows, columns, dtype: torch.zeros(rows, columns),
    "identity": banded(torch.ones_like, 0),
    "shift": banded(torch.zeros_like, 1),
    "Wilkinson's": banded(lambda i: (i - len(i) // 2).abs(), 1),
    "barely coupled": banded(lambda i: i % 3, 1e-12),
    "huge": lambda rows, columns, dtype: noise(rows, columns, dtype=dtype) * 1e30,
    "tiny": lambda rows, columns, dtype: noise(rows, columns, dtype=dtype) * 1e-28,
    "uneven columns": lambda rows, columns, dtype: noise(rows, columns, dtype=dtype) * torch.logspace(15, -15, columns),
}


def one_of_each_kind(rows, columns, dtype):
    return torch.stack([make(rows, columns, dtype).to(dtype) for make in KINDS.values()])


def on_device(function, *tensors, **options):
    with counting() as counts:
        results = function(*(tensor.vk() for tensor in tensors), **options)
    assert counts["fallbacks"] == 0
    return [result.cpu().to(WIDE) for result in results]


def assert_rounding_apart(actual, expected, like):
    """LAPACK's own tests allow thirty times the order, in units of the dtype's precision. This allows less."""
    error, size = (linalg.matrix_norm(x.to(WIDE), 2) for x in (actual - expected, expected))
    limit = (8 + 4 * max(like.shape[-2:]) ** 0.5) * torch.finfo(like.dtype).eps
    assert (error <= limit * size).all(), (error / size / limit).tolist()


def assert_orthonormal(columns, like):
    assert_rounding_apart(columns.mH @ columns, torch.eye(columns.shape[-1]), like)


def check_qr(a, mode="reduced"):
    q, r = on_device(linalg.qr, a, mode=mode)
    assert torch.equal(r, r.triu())
    assert_rounding_apart(q @ r, a, a)
    assert_orthonormal(q, a)


def check_eigh(a):
    a = a.triu() + a.triu(1).mH
    a.diagonal(0, -2, -1).copy_(a.diagonal(0, -2, -1).real.clone())
    values, vectors = on_device(linalg.eigh, a)
    assert (values.real.diff() >= 0).all()
    assert_rounding_apart(vectors * values.unsqueeze(-2) @ vectors.mH, a, a)
    assert_orthonormal(vectors, a)


def check_svd(a, full=False):
    u, values, vh = on_device(linalg.svd, a, full_matrices=full)
    count = values.shape[-1]
    assert (values.real.diff() <= 0).all()
    assert (values.real >= 0).all()
    assert_rounding_apart(u[..., :count] * values.unsqueeze(-2) @ vh[..., :count, :], a, a)
    assert_orthonormal(u, a)
    assert_orthonormal(vh.mH, a)
    assert_close(linalg.svdvals(a.vk()), values.real.to(a.dtype.to_real()), exact=True)


@pytest.mark.parametrize("shape", [(1, 1), (3, 2), (7, 30), (33, 33)], ids=str)
def test_qr(shape, dtype):
    check_qr(one_of_each_kind(*shape, dtype))
    check_qr(one_of_each_kind(*shape, dtype), "complete")


@pytest.mark.parametrize("order", [1, 2, 3, 16, 37])
def test_eigh(order, dtype):
    check_eigh(one_of_each_kind(order, order, dtype))


@pytest.mark.parametrize("shape", [(1, 1), (2, 2), (1, 4), (15, 15), (16, 16), (21, 37), (40, 9)], ids=str)
def test_svd(shape, dtype):
    check_svd(one_of_each_kind(*shape, dtype), full=shape[0] % 2 == 0)


@pytest.mark.parametrize(
    ("check", "shape"),
    [(check_qr, (150, 140)), (check_qr, (1100, 5)), (check_eigh, (135, 135)), (check_svd, (135, 130))],
    ids=lambda value: getattr(value, "__name__", str(value)),
)
def test_past_one_panel_or_group(check, shape, dtype):
    check(noise(*shape, dtype=dtype))


@pytest.mark.parametrize("check", [check_qr, check_eigh, check_svd])
def test_a_crowded_batch_of_complex_matrices(check):
    check(noise(3, 101, 3, 3, dtype=torch.complex64))


def test_qr_has_the_cpus_signs(dtype):
    assert_matches_cpu(torch.geqrf, noise(2, 30, 12, dtype=dtype), sums=True)


def test_a_diagonal_matrix_keeps_its_zeros():
    a = torch.tensor([2.0, 0, -1, 0, 4]).diag().vk()
    assert linalg.eigvalsh(a).tolist() == [-1, 0, 0, 2, 4]
    assert linalg.svdvals(a)[3:].tolist() == [0, 0]


@pytest.mark.parametrize("triangle", ["L", "U"])
def test_eigh_reads_one_triangle(triangle):
    a, unread = noise(6, 6), torch.full((6, 6), torch.nan)
    a = a.tril() + unread.triu(1) if triangle == "L" else a.triu() + unread.tril(-1)
    assert_matches_cpu(linalg.eigvalsh, a, triangle, sums=True)


@pytest.mark.parametrize("function", [linalg.eigh, linalg.svd, linalg.svdvals])
@pytest.mark.parametrize("value", [torch.nan, torch.inf])
def test_a_matrix_that_is_not_finite_is_an_error(function, value):
    a = noise(3, 9, 9)
    a[1, 5, 2] = value
    with pytest.raises(linalg.LinAlgError, match="Batch element 1"):
        function(a.vk())


@pytest.mark.parametrize("driver", [None, "gels", "gelsy", "gelsd", "gelss"])
@pytest.mark.parametrize("shape", [(12, 5), (5, 12)], ids=str)
def test_least_squares(driver, shape, dtype):
    a = noise(2, *shape, dtype=dtype)
    assert_matches_cpu(linalg.lstsq, a, noise(1, shape[0], 3, dtype=dtype), driver=driver, sums=True)
    assert_matches_cpu(linalg.lstsq, a, noise(2, shape[0], dtype=dtype), driver=driver, sums=True)


def test_least_squares_of_low_rank_has_the_least_norm(dtype):
    a, b = KINDS["low rank"](12, 7, dtype).to(dtype), noise(12, 2, dtype=dtype)
    solution, _, rank, _ = linalg.lstsq(a.vk(), b.vk())
    assert rank.item() == 2
    assert_close(solution, a.mH @ b, sums=True)
    with pytest.raises(linalg.LinAlgError, match="full rank"):
        linalg.lstsq(torch.zeros_like(a).vk(), b.vk(), driver="gels")
