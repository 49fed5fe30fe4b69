"""Where the CPU's own answer is no standard, and what is asked for instead.

Each function takes the call, the part of its outcome, and the two devices' values. It gives a mask of the elements that
are right although they differ. rules.py says which entries each applies to.
"""

import torch

from tests.op_db.run import run, terms_of
from tests.support.terms import largest


def rounded_as_logarithms(call, part, ours, theirs):
    """The gradient is an exponential of differences of the inputs, so their absolute error is its relative one."""
    x = call.args[0].detach()
    error = 4 * torch.finfo(x.dtype).eps * x.abs().max().item() * theirs.abs().nan_to_num(0, 0, 0).max()
    return ((ours - theirs).abs() <= error) & (part == "gradient")


def beside_a_term_of_one(call, part, ours, theirs):
    """A softmax sums exponentials of which the largest is one. However small a result is, it has that one's error."""
    if not theirs.is_floating_point() or part == "memory":
        return torch.tensor(False)
    return (ours - theirs).abs() <= 4 * torch.finfo(theirs.dtype).eps


def lowest_has_no_magnitude(call, part, ours, theirs):
    """The CPU negates the lowest integer within its dtype, and so finds a negative divisor."""
    return (theirs < 0) & (ours == -theirs)


def series_overflows(call, part, ours, theirs):
    """For a huge exponent the CPU's series gives NaN, where the sum is plainly zero or infinite."""
    return theirs.isnan() & ((ours == 0) | ours.isinf()) & (torch.as_tensor(call.args[0]) > 1e6)


def complex_overflow(call, part, ours, theirs):
    """A complex infinity has no phase: what its parts hold depends on which products were fused."""
    return (ours.isinf() | theirs.isinf()) & ~ours.isfinite() & ~theirs.isfinite() & theirs.is_complex()


def restrides_out(call, part, ours, theirs):
    """ATen resizes the `out` of a vector times a matrix to one row, which drops its strides on every device."""
    return torch.tensor(part == "memory" and call.form == "out" and [t.dim() for t in call.args[:2]] == [1, 2])


def magnifies_a_saved_result(call, part, ours, theirs):
    """The gradient is a difference of terms made from a rounded result, whose last bit each device decides for itself.

    So twice the CPU's own largest error is allowed.
    """
    exact = run(call, "cpu", dtypes=dict.fromkeys((torch.float16, torch.bfloat16, torch.float32), torch.float64))
    if part != "gradient" or not (alike := [t for t in exact.gradients if t is not None and t.shape == theirs.shape]):
        return torch.tensor(False)
    exact = min(alike, key=lambda t: (t - theirs).abs().nan_to_num(0, 0, 0).max())
    return (ours - exact).abs() <= 2 * (theirs - exact).abs().nan_to_num(0, 0, 0).max()


def starts_from_a_half_output(call, part, ours, theirs):
    """Flash attention's gradient reads the rounded output, as on CUDA. Its error is a value's rounding times a key."""
    _, key, value = (t.detach() for t in call.args[:3])
    if part != "gradient" or value.itemsize > 2:
        return torch.tensor(False)
    # Both devices then round the gradient itself.
    scale = float(key.abs().max() * value.abs().max()) / 2 + theirs.abs()
    return (ours - theirs).abs() <= torch.finfo(value.dtype).eps * scale


def complex_power(call, part, ours, theirs):
    """Zero to the power zero is one, which some of the CPU's builds miss."""
    zeros = (torch.as_tensor(call.args[0]) == 0) & (torch.as_tensor(call.args[1]) == 0) & (part == "result")
    return complex_overflow(call, part, ours, theirs) | (zeros & (ours == 1) if part == "result" else False)


def agrees_with_scipy(function):
    """In float64, the CPU's Bessel and Airy functions have only six or seven digits."""

    def excuse(call, part, ours, theirs):
        exact = torch.as_tensor(function(call.args[0].detach().double().numpy()))
        return ((ours - exact).abs() <= 1e-12) & (part == "result")

    return excuse


def difference_of_rounded_terms(call, part, ours, theirs):
    """Autograd's formula is a chain of operators, each of which rounds to the input's dtype.

    In the gradient of `cov` for its weights, terms near 300 can cancel to exactly zero.
    """
    x = call.args[0]
    if part != "gradient":
        return torch.tensor(False)
    gradients = enumerate(run(call, "cpu").gradients)
    terms = max(terms_of(call, part, index) for index, t in gradients if t is not None and t.shape == theirs.shape)
    # A half type's rounding of large terms would excuse any answer.
    scale = max(largest(theirs), min(terms, 1) if x.itemsize == 2 else terms)
    return (ours - theirs).abs() <= 4 * torch.finfo(x.dtype).eps * scale
