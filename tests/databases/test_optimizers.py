"""Every optimizer of `optim_db`, with each of its options and implementations, against the CPU's plain loop."""

import copy

import pytest
import torch

from tests.databases import sample
from tests.support import assert_matches_cpu, needs_dtype, noise

pytestmark = pytest.mark.filterwarnings("ignore")

STEPS = 7  # RAdam changes its formula at the sixth.
SHAPES = [(5, 3), (40, 7), (1, 1)]


def pytest_generate_tests(metafunc):
    from torch.testing._internal.common_optimizers import optim_db  # Takes seconds to import.

    def dtypes_of(entry):
        return [torch.float32, torch.float64, torch.complex64][: 2 + entry.supports_complex]

    entries = {entry.optim_cls.__name__: entry for entry in optim_db if not entry.only_supports_sparse_grads}
    sample.parametrize(metafunc, entries, dtypes_of, count=4)


@pytest.fixture
def default_dtype(dtype):
    """A capturable optimizer counts its steps, and corrects its bias, in the default dtype."""
    needs_dtype(dtype)
    torch.set_default_dtype(dtype.to_real())
    yield
    torch.set_default_dtype(torch.float32)


def configurations(entry, dtype):
    names = [name for name in ("foreach", "fused") if name in entry.supported_impls]
    plain = dict.fromkeys(names, False)
    ways = [plain] + [plain | {name: True} for name in names if not (name == "fused" and dtype.is_complex)]
    # Those for CUDA include the capturable ones.
    return [(case.kwargs | way, plain) for case in entry.optim_inputs_func("cuda") for way in ways]


def sums_in_bfloat16(kind):
    """Muon's update is bfloat16 products whatever the parameters' dtype, so the update is what is compared."""
    return kind.__name__ == "Muon"


def descend(make, parameters, targets, curvatures):
    optimizer, starts = make(parameters), [parameter.clone() for parameter in parameters]

    def closure():
        for parameter, target, curvature in zip(parameters, targets, curvatures, strict=True):
            parameter.grad = (parameter - target) * curvature
        return sum((p.grad.abs().square() / c).sum() for p, c in zip(parameters, curvatures, strict=True)) / 2

    for _ in range(STEPS):
        optimizer.step(closure)
    if sums_in_bfloat16(type(optimizer)):
        return [(parameter - start).bfloat16() for parameter, start in zip(parameters, starts, strict=True)]
    return parameters


@pytest.mark.usefixtures("default_dtype")
def test_optimizer(entry, dtype, request):
    for options, plain in sample.few(request, configurations(entry, dtype), 3):
        reference = options | plain | ({"capturable": False} if "capturable" in options else {})

        def make(parameters, options=options, reference=reference):
            return entry.optim_cls(parameters, **copy.deepcopy(reference if parameters[0].is_cpu else options))

        start, targets = ([noise(*shape, dtype=dtype) for shape in SHAPES] for _ in range(2))
        try:
            curvatures = [torch.rand(shape) + 0.5 for shape in SHAPES]
            assert_matches_cpu(descend, make, start, targets, curvatures, sums=sums_in_bfloat16(entry.optim_cls))
        except Exception as error:
            error.add_note(f"with {options}")
            raise
