"""How entries are compared, where torch.testing's tolerances around the CPU's answer would be the wrong question.

For a half type, the CPU's float32 answer, rounded, is always right too. A call that draws random numbers is checked for
its results' dtypes, shapes and device; tests/ops/random/test_random.py checks the distributions.
"""

import dataclasses
from collections.abc import Callable

from scipy import special

from tests.op_db import excuses, invariants
from tests.op_db.cases import matches


@dataclasses.dataclass(frozen=True)
class Rule:
    sums: bool = False  # The order of a sum is open, so the error is a share of its terms: see SUM_ERROR.
    decomposed: bool = False  # It may be computed as a sum, so that tolerance is right as well as the usual one.
    cancels: bool = False  # The formula costs the CPU its digits, so its float64 answer, rounded, is right too.
    # The function magnifies its input's rounding, so any answer for an input a few ULP away is right.
    sensitive: bool = False
    undefined: bool = False  # The values are whatever the memory held.
    statistics: bool = False  # A norm's saved statistics are float32 beside half types, which the CPU rounds them to.
    ties: int = 0  # The position of `dim`, along which any index of an equal value is right.
    stable: bool = False  # The device's sort is always stable, so the CPU's is asked to be.
    on_host: tuple = ()  # The positions of arguments that PyTorch wants on the CPU.
    invariants: Callable | None = None  # Of the results, where they are not unique, what is compared in their place.
    excuse: Callable | None = None  # A mask of the elements at which the CPU's own answer is no standard.


def _functional(names):
    return [f"nn.functional.{name}" for name in names.split()]


PRODUCTS = """mm bmm* addmm* addbmm baddbmm mv addmv addr dot vdot matmul __rmatmul__ einsum inner tensordot
    linalg.multi_dot linalg.vecdot linalg.matrix_power matrix_exp cov corrcoef cross linalg.cross"""
REDUCTIONS = """sum sum_to_size nansum mean nanmean prod cumsum cumprod logsumexp logcumsumexp trace trapz *trapezoid
    var* std* norm* dist cdist renorm linalg.*norm* masked.* *softmax* _segment_reduce.* histogram* bincount"""
SCATTERS = """index_add index_put index_reduce.* put scatter scatter_add scatter_reduce.* _unsafe_masked_index*"""
LAYERS = """linear* bilinear conv* *_norm normalize *pool* interpolate.* upsample_* grid_sample unfold pad.re*
    pad.circular *loss cross_entropy kl_div softmin* *attention* embedding* cosine_similarity pdist pairwise_distance"""
SOLVERS = """cholesky* lu* triangular_solve logdet linalg.cholesky* linalg.lu* linalg.*solve* linalg.*inv* linalg.*det
    linalg.cond linalg.householder_product ormqr qr geqrf linalg.qr *svd* linalg.eig*h pinverse"""

RULES = [
    ({"sums": True}, f"{PRODUCTS} {REDUCTIONS} {SCATTERS} {SOLVERS} fft.*fft fft.*fft[2n] stft istft".split()),
    ({"sums": True}, [*_functional(LAYERS), "*native_*_norm*", "_batch_norm*", "_upsample*", "grid_sampler_*"]),
    ({"sensitive": True}, ["pow", "__rpow__", "*polygamma*", "*erfcx", "special.bessel_*", "*_polynomial_*"]),
    ({"cancels": True}, ["special.*", "i0", "*gamma*", "erf*", "*sigmoid", "cov", "corrcoef"]),
    # The CPU's quotient overflows beside a tiny divisor.
    ({"cancels": True}, ["fmod", "remainder", "__rmod__"]),
    ({"excuse": excuses.complex_overflow}, ["mul", "__rmul__", "square", "ldexp"]),
    ({"excuse": excuses.complex_power}, ["pow", "__rpow__", "float_power"]),
    *(
        ({"excuse": excuses.agrees_with_scipy(getattr(special, n))}, [f"special.bessel_{n}"])
        for n in ("j0", "j1", "y0", "y1")
    ),
    ({"excuse": excuses.agrees_with_scipy(lambda x: special.airy(x)[0])}, ["special.airy_ai"]),
    (
        {"excuse": excuses.difference_of_rounded_terms},
        ["rsqrt", "cov", "corrcoef", "special.i0e", "special.i1", "special.i1e"],
    ),
    ({"excuse": excuses.beside_a_term_of_one}, ["*softmax*", "*softmin*", "*logsumexp", "*cross_entropy*"]),
    ({"excuse": excuses.rounded_as_logarithms}, ["logcumsumexp"]),
    ({"excuse": excuses.restrides_out}, ["matmul", "nn.functional.linear"]),
    ({"sums": True, "cancels": True}, ["linalg.lstsq*"]),
    ({"invariants": invariants.of_eigh}, ["linalg.eigh"]),
    ({"invariants": invariants.of_svd}, ["linalg.svd"]),
    ({"invariants": invariants.of_svd_with_v}, ["svd"]),
    # The CPU's gradient inverts each reflection.
    ({"cancels": True}, ["linalg.householder_product"]),
    ({"excuse": excuses.magnifies_a_saved_result}, _functional("ctc_loss normalize")),
    ({"excuse": excuses.starts_from_a_half_output}, _functional("scaled_dot_product_attention")),
    ({"sums": True}, _functional("binary_cross_entropy*")),
    ({"cancels": True}, _functional("silu.complex")),  # Near a pole.
    ({"excuse": excuses.lowest_has_no_magnitude}, ["gcd"]),
    ({"excuse": excuses.series_overflows}, ["special.zeta"]),
    # A row of one element has no gradient, but the CPU leaves its rounding error over sqrt(eps).
    ({"cancels": True}, ["*layer_norm", "nn.functional.rms_norm"]),
    ({"statistics": True}, ["*native_*_norm*", "_batch_norm*"]),
    ({"undefined": True}, ["empty*", "new_empty*"]),
    ({"ties": 1}, ["mode", "median", "nanmedian"]),
    ({"ties": 2}, ["topk", "kthvalue"]),
    ({"stable": True}, ["sort", "argsort", "msort"]),
    ({"on_host": (1,)}, ["tensor_split"]),
]


def rule_for(name):
    return Rule(**{key: value for rule, names in RULES if matches(name, names) for key, value in rule.items()})
