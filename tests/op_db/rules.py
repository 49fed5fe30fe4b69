"""How entries are compared, where torch.testing's tolerances around the CPU's answer would be the wrong question.

For a half type, the CPU's float32 answer, rounded, is always right too. A call that draws random numbers is checked for
its results' dtypes, shapes and device; tests/ops/test_random.py checks the distributions.
"""

import dataclasses
from collections.abc import Callable

import torch

from tests.op_db.cases import matches
from tests.op_db.run import run


@dataclasses.dataclass(frozen=True)
class Rule:
    sums: bool = False  # The order of a sum is open, so the error is a share of the largest result: see SUM_ERROR.
    cancels: bool = False  # The formula costs the CPU its digits, so its float64 answer, rounded, is right too.
    # The function magnifies its input's rounding, so any answer for an input a few ULP away is right.
    sensitive: bool = False
    undefined: bool = False  # The values are whatever the memory held.
    statistics: bool = False  # A norm's saved statistics are float32 beside half types, which the CPU rounds them to.
    ties: int = 0  # The position of `dim`, along which any index of an equal value is right.
    on_host: tuple = ()  # The positions of arguments that PyTorch wants on the CPU.
    excuse: Callable | None = None  # A mask of the elements at which the CPU's own answer is no standard.


def _functional(names):
    return [f"nn.functional.{name}" for name in names.split()]


def _rounded_as_logarithms(call, part, ours, theirs):
    """The gradient is an exponential of differences of the inputs, so their absolute error is its relative one."""
    x = call.args[0].detach()
    error = 4 * torch.finfo(x.dtype).eps * x.abs().max().item() * theirs.abs().nan_to_num(0, 0, 0).max()
    return ((ours - theirs).abs() <= error) & (part == "gradient")


def _series_overflows(call, part, ours, theirs):
    """For a huge exponent the CPU's series gives NaN, where the sum is plainly zero or infinite."""
    return theirs.isnan() & ((ours == 0) | ours.isinf()) & (torch.as_tensor(call.args[0]) > 1e6)


def _complex_overflow(call, part, ours, theirs):
    """A complex infinity has no phase: what its parts hold depends on which products were fused."""
    return (ours.isinf() | theirs.isinf()) & ~ours.isfinite() & ~theirs.isfinite() & theirs.is_complex()


def _undoes_reflections(call, part, ours, theirs):
    """ATen's gradient inverts each reflection, which magnifies rounding: ten times the CPU's own error is allowed."""
    exact = run(call, "cpu", dtypes={torch.float32: torch.float64, torch.complex64: torch.complex128}).gradients
    if part != "gradient" or not (exact := [t for t in exact if t.shape == theirs.shape]):
        return torch.tensor(False)
    return (ours - exact[0]).abs() <= 10 * (theirs - exact[0]).abs().max()


def _restrides_out(call, part, ours, theirs):
    """ATen resizes the `out` of a vector times a matrix to one row, which drops its strides on every device."""
    return torch.tensor(part == "memory" and call.form == "out" and [t.dim() for t in call.args[:2]] == [1, 2])


def _magnifies_a_saved_result(call, part, ours, theirs):
    """The gradient is a difference of terms made from a rounded result, whose last bit each device decides for itself.

    So twice the CPU's own largest error is allowed.
    """
    exact = run(call, "cpu", dtypes=dict.fromkeys((torch.float16, torch.bfloat16, torch.float32), torch.float64))
    if part != "gradient" or not (alike := [t for t in exact.gradients if t is not None and t.shape == theirs.shape]):
        return torch.tensor(False)
    exact = min(alike, key=lambda t: (t - theirs).abs().nan_to_num(0, 0, 0).max())
    return (ours - exact).abs() <= 2 * (theirs - exact).abs().nan_to_num(0, 0, 0).max()


def _starts_from_a_half_output(call, part, ours, theirs):
    """Flash attention's gradient reads the rounded output, as on CUDA. Its error is a value's rounding times a key."""
    _, key, value = (t.detach() for t in call.args[:3])
    if part != "gradient" or value.itemsize > 2:
        return torch.tensor(False)
    return (ours - theirs).abs() <= torch.finfo(value.dtype).eps / 2 * float(key.abs().max() * value.abs().max())


PRODUCTS = """mm bmm* addmm* addbmm baddbmm mv addmv addr dot vdot matmul __rmatmul__ einsum inner tensordot
    linalg.multi_dot linalg.vecdot linalg.matrix_power matrix_exp cov corrcoef cross linalg.cross"""
REDUCTIONS = """sum sum_to_size nansum mean nanmean prod cumsum cumprod logsumexp logcumsumexp trace trapz *trapezoid
    var* std* norm* dist cdist renorm linalg.*norm* masked.* *softmax* _segment_reduce.* histogram* bincount"""
SCATTERS = """index_add index_put index_reduce.* put scatter scatter_add scatter_reduce.* _unsafe_masked_index*"""
LAYERS = """linear* bilinear conv* *_norm normalize *pool* interpolate.* upsample_* grid_sample unfold pad.re*
    pad.circular *loss cross_entropy kl_div softmin* *attention* embedding* cosine_similarity pdist pairwise_distance"""
SOLVERS = """cholesky* lu* triangular_solve logdet linalg.cholesky* linalg.lu* linalg.*solve* linalg.*inv* linalg.*det
    linalg.cond linalg.householder_product ormqr"""

RULES = [
    ({"sums": True}, f"{PRODUCTS} {REDUCTIONS} {SCATTERS} {SOLVERS} fft.*fft fft.*fft[2n] stft istft".split()),
    ({"sums": True}, [*_functional(LAYERS), "*native_*_norm*", "_batch_norm*", "_upsample*", "grid_sampler_*"]),
    ({"sensitive": True}, ["pow", "__rpow__", "*polygamma*", "*erfcx", "special.bessel_*", "*_polynomial_*"]),
    ({"cancels": True}, ["special.*", "i0", "*gamma*", "erf*"]),
    ({"excuse": _complex_overflow}, ["mul", "__rmul__", "square", "pow", "__rpow__", "float_power"]),
    ({"excuse": _rounded_as_logarithms}, ["logcumsumexp"]),
    ({"excuse": _restrides_out}, ["matmul", "nn.functional.linear"]),
    ({"sums": True, "cancels": True}, ["linalg.lstsq*"]),
    ({"excuse": _undoes_reflections}, ["linalg.householder_product"]),
    ({"excuse": _magnifies_a_saved_result}, _functional("ctc_loss normalize")),
    ({"excuse": _starts_from_a_half_output}, _functional("scaled_dot_product_attention")),
    ({"sums": True}, _functional("binary_cross_entropy*")),
    ({"cancels": True}, _functional("silu.complex")),  # Near a pole.
    ({"excuse": _series_overflows}, ["special.zeta"]),
    # A row of one element has no gradient, but the CPU leaves its rounding error over sqrt(eps).
    ({"cancels": True}, ["*layer_norm", "nn.functional.rms_norm"]),
    ({"statistics": True}, ["*native_*_norm*", "_batch_norm*"]),
    ({"undefined": True}, ["empty*", "new_empty*"]),
    ({"ties": 1}, ["mode", "median", "nanmedian"]),
    ({"ties": 2}, ["topk", "kthvalue"]),
    ({"on_host": (1,)}, ["tensor_split"]),
]


def rule_for(name):
    return Rule(**{key: value for rule, names in RULES if matches(name, names) for key, value in rule.items()})
