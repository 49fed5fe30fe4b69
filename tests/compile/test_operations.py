"""Every elementwise entry of op_db, fused with many others, at awkward values."""

import itertools

import pytest
import torch

from tests.op_db import cases

pytestmark = pytest.mark.filterwarnings("ignore")

FLOATS = [0, -0.0, 1, -1, 0.5, -2.5, 3, 49, 1e-3, -70, 1e4, torch.inf, -torch.inf, torch.nan]
INTEGERS = [0, 1, -1, 2, -3, 7, 8, 49, 127, -127]
QUICK = (torch.float32,)
# These run eager kernels, or draw random numbers.
OTHERS = ["special.*", "*gamma*", "jiterator*", "_refs.*", "*[rp]relu", "i0", "erfinv", "nextafter", "polar", "complex"]
# No integer is defined for an infinity or NaN, and PyTorch's decomposition of softshrink loses NaN on every device.
FINITE_ONLY = ["byte", "char", "short", "int", "long", "nn.functional.softshrink"]


def applicable(dtype, x, y):
    from torch.testing._internal.opinfo.core import BinaryUfuncInfo, UnaryUfuncInfo

    for name, op in cases.entries().items():
        if isinstance(op, UnaryUfuncInfo | BinaryUfuncInfo) and not cases.matches(name, OTHERS):
            arguments = (x, y) if isinstance(op, BinaryUfuncInfo) else (x,)
            kwargs = op.sample_kwargs("cpu", dtype, x)[0]
            try:
                result = op.op(*arguments, **kwargs)
            except (RuntimeError, TypeError):
                continue
            if isinstance(result, torch.Tensor) and not result.is_complex():
                yield name, op.op, len(arguments), kwargs, result


@pytest.mark.parametrize(
    "dtype", [torch.float32, torch.float64, torch.bfloat16, torch.int64, torch.int8, torch.uint8, torch.bool], ids=str
)
def test_elementwise_entries(dtype, request):
    if dtype not in QUICK and not request.config.getoption("--full"):
        pytest.skip("takes --full")
    has_float64 = torch.vk.get_device_properties().has_float64
    if dtype == torch.float64 and not has_float64:
        pytest.skip("the device has no float64")
    values = FLOATS if dtype.is_floating_point else INTEGERS
    pairs = [(a, b) for a, b in itertools.product(values, values) if b != 0 or dtype.is_floating_point]
    x, y = torch.tensor(pairs, dtype=torch.float64 if dtype.is_floating_point else None).to(dtype).t().contiguous()
    entries = [entry for entry in applicable(dtype, x, y) if has_float64 or entry[-1].dtype != torch.float64]

    def everything(*operands):
        return [function(*operands[:count], **kwargs) for _, function, count, kwargs, _ in entries]

    faults = {}
    results = torch.compile(everything, fullgraph=True)(x.to("vk"), y.to("vk"))
    for (name, *_, expected), actual in zip(entries, results, strict=True):
        assert actual.dtype == expected.dtype, name
        tolerance = max(2e-6, torch.finfo(expected.dtype).eps) if expected.is_floating_point() else 0
        actual = actual.cpu()
        right = actual.isclose(expected, tolerance, tolerance, equal_nan=True) if tolerance else actual == expected
        right |= ~x.isfinite() & (name in FINITE_ONLY)
        if not right.all():
            faults[name] = torch.stack([each[~right].double() for each in (x, y, actual, expected)], 1)[:3].tolist()
    assert len(entries) > 80
    assert not faults, "\n".join(f"{name}: {fault}" for name, fault in faults.items())
