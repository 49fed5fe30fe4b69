import torch

from tests.support import assert_matches_cpu, op_db_test

POLYNOMIALS = [
    *(f"{shifted}chebyshev_polynomial_{kind}" for shifted in ("", "shifted_") for kind in "tuvw"),
    "hermite_polynomial_h",
    "laguerre_polynomial_l",
    "legendre_polynomial_p",
]
BESSEL = [
    "i0e",
    "i1",
    "i1e",
    "bessel_j0",
    "bessel_j1",
    "bessel_y0",
    "bessel_y1",
    "spherical_bessel_j0",
    "airy_ai",
    *(f"modified_bessel_{name}" for name in ("i0", "i1", "k0", "k1")),
    "scaled_modified_bessel_k0",
    "scaled_modified_bessel_k1",
]

test_op_db = op_db_test(
    "lgamma", "digamma", "mvlgamma.mvlgamma_p_3", "igamma", "igammac", "erfinv", "i0", "xlogy",
    *(f"polygamma.polygamma_n_{n}" for n in range(5)),
    *(f"special.{name}" for name in ["entr", "xlog1py", "zeta", "ndtri", "log_ndtr", *BESSEL, *POLYNOMIALS]),
    share=0.1,
)  # fmt: skip
# Near a root, its recurrence is a difference of large terms.
test_cancelling_op_db = op_db_test("special.hermite_polynomial_he", sums=True)


def test_kaiser_window():
    assert_matches_cpu(lambda like: torch.kaiser_window(33, True, 7.5, device=like.device), torch.empty(0))
