"""Decides whether the device's outcome of a call agrees with the CPU's, and says where it does not."""

import dataclasses
import functools

import torch
from torch.testing._comparison import default_tolerances

from tests.op_db.cases import tensors_in
from tests.op_db.run import run, terms_of
from tests.support.compare import SUM_ERROR, WIDER, WIDEST, sum_tolerances


def _comparable(tensor):
    tensor = tensor.to_dense().resolve_conj().resolve_neg()
    return tensor.float() if tensor.is_floating_point() and tensor.itemsize == 1 else tensor.to(WIDER.get(tensor.dtype))


def _differing(ours, theirs, sums, terms=0.0):
    """A mask of the elements that are further apart than torch.testing allows, or than sums of such terms may be."""
    if not (theirs.is_floating_point() or theirs.is_complex()):
        return _comparable(ours) != _comparable(theirs)
    rtol, atol = default_tolerances(theirs.dtype)
    if sums and theirs.dtype.to_real() in SUM_ERROR:
        share, atol = sum_tolerances(theirs, terms)
        rtol = max(rtol, share)
    ours, theirs = _comparable(ours), _comparable(theirs)
    wrong = ~torch.isclose(ours, theirs, rtol, atol, equal_nan=True)
    if theirs.is_complex() and wrong.any():  # An infinite part makes `isclose` ask that the other be identical.
        parts = torch.isclose(torch.view_as_real(ours), torch.view_as_real(theirs), rtol, atol, equal_nan=True)
        wrong &= ~parts.all(-1)
    return wrong


def _nearby_answers(call, part, index, dtype):
    """The CPU's float64 answer, and how far that moves with the last three bits of the first argument."""
    first = call.args[0]
    wide = first.detach().to(torch.promote_types(first.dtype, torch.float64))
    shift = 8 * torch.finfo(WIDER.get(dtype, dtype)).eps
    answers = []
    for share in (0, -shift, shift):
        args = ((wide * (1 + share)).where(wide != 0, share).requires_grad_(first.requires_grad), *call.args[1:])
        answers.append(run(dataclasses.replace(call, args=args), "cpu", dtypes=WIDEST).parts()[part][index])
    return answers[0], torch.maximum((answers[1] - answers[0]).abs(), (answers[2] - answers[0]).abs())


def _describe(wrong, ours, theirs, operands):
    where = wrong.reshape(-1).nonzero()[:, 0]
    shown = where[torch.linspace(0, len(where) - 1, min(len(where), 5)).long()]

    def at(tensor):
        values = _comparable(tensor.detach()).expand(wrong.shape).reshape(-1)[shown].tolist()
        return "[" + " ".join(str(v) if isinstance(v, int) else f"{v:.9g}" for v in values) + "]"

    inputs = " ".join(at(t) for t in operands if t.shape == wrong.shape or t.dim() == 0)
    return f"{len(where)} of {wrong.numel()} differ: {at(ours)} for the CPU's {at(theirs)}" + (
        inputs and f" at {inputs}"
    )


def _picks_equal_values(call, outcome, dim_position):
    """Whether the indices point at the values returned beside them, each once."""
    values, indices = outcome.results
    source = torch.atleast_1d(call.args[0].detach())
    dim = call.kwargs.get("dim", call.args[dim_position] if len(call.args) > dim_position else -1)
    indices = torch.atleast_1d(indices) if indices.dim() == call.args[0].dim() else indices.unsqueeze(dim)
    picked = source.gather(dim, indices).reshape(values.shape)
    return not _differing(picked, values, sums=False).any() and bool(indices.sort(dim).values.diff(dim=dim).all())


def kind_fault(actual, expected):
    """What differs in the number, devices, dtypes and shapes of the results, before they leave the device."""

    def kind(value, device):
        if not isinstance(value, torch.Tensor):
            return type(value).__name__
        return value.dtype, list(value.shape), "the device" if value.device.type == device else value.device

    ours = [kind(value, "vk") for value in actual.results + actual.gradients]
    theirs = [kind(value, "cpu") for value in expected.results + expected.gradients]
    return None if ours == theirs else f"gives {ours} for the CPU's {theirs}"


def value_fault(call, actual, expected, rule):
    """What differs in the values, or None. An element is right if any of the rule's references agrees with it."""
    if expected.random or rule.undefined:
        return None
    if rule.ties and len(actual.results) == 2 and not torch.equal(actual.results[1], expected.results[1]):
        if not _picks_equal_values(call, actual, rule.ties):
            return f"the indices {actual.results[1].tolist()} do not hold the values"
        # The gradient follows the indices.
        actual.results[1], actual.gradients, actual.memory = expected.results[1], [], []

    @functools.cache
    def widened(widest):
        try:
            return run(call, "cpu", dtypes=WIDEST if widest else WIDER)
        except Exception:
            return expected

    operands = [t for t in tensors_in((call.args, call.kwargs)) if t.layout == torch.strided]
    for part, values in actual.parts().items():
        for index, (ours, theirs) in enumerate(zip(values, expected.parts()[part], strict=False)):
            if not isinstance(theirs, torch.Tensor):
                if ours != theirs and (ours == ours or theirs == theirs):
                    return f"{part} {index}: {ours} for the CPU's {theirs}"
                continue
            if torch.equal(_comparable(ours), _comparable(theirs)):
                continue

            def differing(sums, cancels, terms=0.0, part=part, index=index, ours=ours, theirs=theirs):
                wrong = _differing(ours, theirs, sums, terms)
                for widest in (False, True)[: 1 + cancels]:
                    if wrong.any() and (other := widened(widest).parts()[part][index]).shape == theirs.shape:
                        wrong &= _differing(ours, other.to(theirs.dtype), sums, terms)
                return wrong

            # The gradient of an operand that was broadcast is a sum.
            broadcast = part == "gradient" and any(t.numel() > theirs.numel() for t in tensors_in(expected.results))
            summed = rule.sums or broadcast or rule.decomposed
            wrong = differing(rule.sums, rule.cancels)
            if wrong.any() and summed:
                wrong &= differing(True, rule.cancels)
            if wrong.any() and summed:
                wrong &= differing(True, rule.cancels, terms_of(call, part, index))
            if wrong.any() and rule.sensitive and part != "memory" and isinstance(call.args[0], torch.Tensor):
                answer, spread = _nearby_answers(call, part, index, theirs.dtype)
                rtol, atol = default_tolerances(theirs.dtype)
                wrong = wrong & ~((_comparable(ours) - answer).abs() <= spread + atol + rtol * answer.abs())
            if wrong.any() and rule.excuse:
                wrong = wrong & ~rule.excuse(call, part, _comparable(ours), _comparable(theirs))
            if wrong.any():
                lenient = {"cancels": (False, True), "sums": (True, False), "sums and cancels": (True, True)}
                hint = next((f" (passes as {name})" for name, how in lenient.items() if not differing(*how).any()), "")
                return f"{part} {index}{hint}: {_describe(wrong, ours, theirs, operands)}"
            if part == "result" and call.form in ("out", "in-place") and (rule.excuse or rule.sensitive):
                return None  # The memory holds the same elements.
    return None
