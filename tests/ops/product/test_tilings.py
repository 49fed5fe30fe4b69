"""Every tiling that a product could be given on any GPU, and not only the one that the cost model likes on this one.

Each is a compile, so without --full a seeded few are taken.
"""

import itertools
import random

import pytest
import torch
import torch.nn.functional as F

from tests.ops.product.test_packed_linear import assert_product
from tests.support import assert_close, needs_dtype, noise, to_device
from tests.support.devices import DEVICES, imitating
from tests.support.packed import FORMATS, random_weight
from tests.support.shares import share
from tests.support.tilings import candidate, each_candidate

F16, BF16, F32, INT8 = torch.float16, torch.bfloat16, torch.float32, torch.int8
# With so few, the products below are offered every tile, and some splits.
UNITS = 8
# Devices that differ only in their count of units have the same tiles.
KINDS = list({str(figures | {"compute_units": 0}): name for name, figures in reversed(DEVICES.items())}.values())
CASES_IN_A_SHARE = 8


def product(a, b):
    return torch._int_mm(a, b) if a.dtype == INT8 else a @ b


def grouped(a, b):
    """Of the 272 rows or terms, one group has none, and the others start within a vector."""
    return torch._grouped_mm(a, b, torch.tensor([139, 139, 150, 272], dtype=torch.int32, device=a.device))


def image(new, *shape):
    return new(*shape).contiguous(memory_format=torch.channels_last)


def gradient(index):
    mask = [index == 0, index == 1, False]
    options = None, [1, 1], [1, 1], [1, 1], False, [0, 0], 1, mask
    return lambda *tensors: torch.ops.aten.convolution_backward(*tensors, *options)[index]


def gradient_operands(new):
    return image(new, 2, 48, 9, 15), image(new, 2, 32, 9, 15), image(new, 48, 32, 3, 3)


# No size is a whole number of tiles. Each of these takes `new`, and gives a function and its arguments.
PRODUCTS = {
    "along k": lambda new: (product, new(70, 272), new(144, 272).T),
    "across k": lambda new: (product, new(267, 80).T[:70], new(267, 144)),
    "ragged": lambda new: (product, new(70, 272)[:, :267], new(267, 144)[:, :139]),
    "scattered": lambda new: (product, new(267, 71).T, new(139, 267).T),
}
CONVOLUTIONS = {
    "by pixel": lambda new: (F.conv2d, image(new, 2, 32, 11, 17), image(new, 48, 32, 3, 3)),
    "by feature": lambda new: (F.conv2d, new(2, 27, 11, 18), new(40, 27, 3, 3)),
}
GRADIENTS = {
    "input gradient": lambda new: (gradient(0), *gradient_operands(new)),
    "weight gradient": lambda new: (gradient(1), *gradient_operands(new)),
}
GROUPED = {
    "groups of rows": lambda new: (grouped, new(272, 136), new(4, 144, 136).mT),
    "groups of rows, across k": lambda new: (grouped, new(272, 136), new(4, 136, 144)),
    "groups of terms": lambda new: (grouped, new(272, 136).T, new(272, 144)),
}
OPERATIONS = PRODUCTS | CONVOLUTIONS | GRADIENTS | GROUPED
DTYPES = {
    **dict.fromkeys((F32, F16, BF16), OPERATIONS),
    INT8: PRODUCTS | CONVOLUTIONS,
    **dict.fromkeys((torch.float64, torch.complex64, torch.complex128, torch.int64), ("along k", "scattered")),
}
# The input's shape, and whether a weight of 144 x 512 is transposed.
PACKED_USES = {"few rows": ((3, 512), False), "many rows": ((70, 512), False), "input gradient": ((70, 144), True)}


def pytest_generate_tests(metafunc):
    def parametrize(names, cases):
        metafunc.parametrize(names, share(metafunc.config, cases, CASES_IN_A_SHARE), ids=str)

    if "operation" in metafunc.fixturenames:
        cases = [
            (device, dtype, operation)
            for device in ["own", *KINDS]
            for dtype, operations in DTYPES.items()
            for operation in operations
            if dtype.to_real() != torch.float64 or device == "own" or DEVICES[device]["float64"]
        ]
        parametrize(("device", "dtype", "operation"), cases)
    if "use" in metafunc.fixturenames:
        cases = itertools.product(["own", *KINDS], (F32, F16, BF16), FORMATS, PACKED_USES)
        parametrize(("device", "dtype", "name", "use"), cases)


def whole_numbers(dtype):
    """Small ones sum exactly in any order."""
    needs_dtype(dtype)
    if dtype.is_complex:
        return lambda *shape: torch.view_as_complex(noise(*shape, 2, dtype=INT8).to(dtype.to_real()))
    return lambda *shape: noise(*shape, dtype=INT8).to(dtype)


def on_cpu(function, arguments):
    dtype = arguments[0].dtype
    if dtype in {F16, BF16}:
        return function(*(tensor.float() for tensor in arguments)).to(dtype)
    if function is product and dtype == INT8:
        return arguments[0].int() @ arguments[1].int()
    return function(*arguments)


def test_every_candidate(device, dtype, operation, request):
    function, *arguments = OPERATIONS[operation](whole_numbers(dtype))
    expected = on_cpu(function, arguments)
    arguments = [to_device(tensor) for tensor in arguments]
    with imitating(None if device == "own" else device, compute_units=UNITS):
        if request.config.getoption("--full"):
            results = each_candidate(lambda: function(*arguments))
        else:
            with candidate(random.Random(request.config.option.seed + request.node.name).randrange(1000)):
                results = [function(*arguments)]
    for result in results:
        assert_close(result, expected, exact=True)


def test_a_candidate_for_a_packed_weight(device, dtype, name, use, request):
    """The formats share their tilings, so each takes one, and together they take them all."""
    shape, transposed = PACKED_USES[use]
    index = random.Random(request.node.name).randrange(1000)
    with imitating(None if device == "own" else device, compute_units=UNITS), candidate(index):
        assert_product(random_weight(name, 144, 512), noise(*shape, dtype=dtype), transposed)


@pytest.mark.parametrize("dtype", [F16, INT8], ids=str)
def test_dot_products_along_and_across_k(dtype):
    new = whole_numbers(dtype)
    a, b = new(37, 48)[:, :43], new(43, 48)
    with imitating("rdna2"):
        assert_close(product(to_device(a), to_device(b)), on_cpu(product, (a, b)), exact=True)


def test_dot_products_keep_denormal_numbers():
    a, b = whole_numbers(F16)(37, 48)[:, :43] * 2**-24, whole_numbers(F16)(43, 48) * 2**8
    with imitating("rdna2"):
        assert_close(to_device(a) @ to_device(b), on_cpu(product, (a, b)), exact=True)


def test_a_large_product_has_several_candidates():
    a = torch.empty(256, 256, device="vk")
    with imitating("arc-a", compute_units=UNITS), candidate(0) as counts:
        a @ a
    assert counts[0] > 1
