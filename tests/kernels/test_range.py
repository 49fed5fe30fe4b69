"""Denormal numbers, and squares and products at the ends of a dtype's range."""

import pytest
import torch
import torch.nn.functional as F

from tests.support import assert_close, needs_dtype, noise

# Every denormal float16, of both signs.
DENORMALS = torch.arange(1024, dtype=torch.int16).view(torch.float16)
DENORMALS = torch.cat([DENORMALS, -DENORMALS])

KEEPING = {
    "widening": lambda x: x.float(),
    "narrowing": lambda x: (x.float() * 0.75).half(),
    "complex": lambda x: torch.view_as_real(torch.view_as_complex(x.view(-1, 2)).to(torch.complex64)),
    "arithmetic": lambda x: x + x.flip(0) * 0.5,
    "comparison": lambda x: x > 0,
    "neighbours": lambda x: x.nextafter(torch.ones_like(x)),
    "sums": lambda x: x.view(-1, 2).sum(1),
    "sorting": lambda x: x.sort().values,
    "product": lambda x: x.view(64, 32) @ torch.eye(32).to(x),
}


@pytest.mark.parametrize("name", KEEPING)
def test_float16_denormals_are_kept(name):
    assert_close(KEEPING[name](DENORMALS.vk()), KEEPING[name](DENORMALS), exact=True)


def test_denormals_are_kept_wherever_the_device_can():
    library = torch.vk.compile_shader("kernel void ask(Int32 keeps) { store(keeps, 0, KEEPS_FLOAT32_DENORMALS); }")
    library.ask(keeps := torch.zeros(1, dtype=torch.int32, device="vk"), threads=1)
    if not keeps.item():
        pytest.skip("the device may flush float32's denormal numbers")
    x = torch.arange(1, 1000) * 2.0**-140
    for function in (lambda x: x + x, lambda x: x / x.flip(0), torch.sqrt, torch.sum):
        assert_close(function(x.vk()), function(x), sums=True)


def total_of_gradients(x):
    parameter = torch.zeros_like(x, requires_grad=True)
    parameter.grad = x.detach()
    return torch.nn.utils.clip_grad_norm_([parameter], 1.0, foreach=True)


NORMS = {
    "norm": torch.linalg.vector_norm,
    "columns": lambda x: x.norm(dim=0),
    "complex": lambda x: torch.complex(x, x.flip(0)).norm(dim=1),
    "modulus": lambda x: torch.complex(x, x.flip(0)).abs(),
    "clipping": total_of_gradients,
    "normalize": lambda x: F.normalize(x, eps=0),
    "cosine": lambda x: F.cosine_similarity(x, x + x.flip(0), eps=0),
    "deviation": lambda x: x.std(1),
    "weight norm": lambda x: torch._weight_norm(x, x.new_ones(len(x), 1)),
    "pdist": F.pdist,
    "cdist by a product": lambda x: torch.cdist(x[:30], x[30:]),
}


@pytest.mark.parametrize("name", NORMS)
def test_norms_of_tiny_values(name):
    for size in (1e-20, 1e-30, 2e-10):
        x = (noise(40, 300) * size).requires_grad_()
        ours, theirs = NORMS[name](moved := x.detach().vk().requires_grad_()), NORMS[name](x.double())
        assert_close(ours, theirs.float(), sums=True)
        if theirs.requires_grad:
            upstream = torch.rand(theirs.shape)
            gradient = torch.autograd.grad(theirs, x, upstream.double())[0]
            assert_close(torch.autograd.grad(ours, moved, upstream.vk())[0], gradient, sums=True)


def test_other_orders_reach_as_far_as_on_the_cpu():
    x = noise(4, 30) * torch.tensor([[1e-20], [3e-20], [1e-13], [1]])
    for function in (lambda x: x.norm(2.05, dim=1), lambda x: F.pdist(x, 2.05)):
        torch.testing.assert_close(function(x.vk()).cpu(), function(x.double()).float(), rtol=1e-3, atol=0)


def test_tiny_rows_beside_ordinary_ones_have_distances():
    x = torch.cat([noise(30, 8) * 1e-20, noise(2, 8)])
    expected = torch.cdist(x[:3].double(), x[3:].double(), compute_mode="donot_use_mm_for_euclid_dist")
    torch.testing.assert_close(torch.cdist(x[:3].vk(), x[3:].vk()).cpu(), expected.float(), rtol=1e-4, atol=0)


def factors(*runs):
    return torch.cat([torch.full((count,), float(value), dtype=torch.float64) for value, count in runs])


# Runs of powers of two, so that every order of multiplication is exact. Long ones take several dispatches.
FACTORS = {
    "zero, then overflow": factors((0, 1), (2, 999)),
    "long": factors((2, 20), (0, 1), (-4, 100_000)),
    "tiny, then huge": factors((2.0**-60, 2), (2.0**60, 4), (2.0**-60, 4), (2.0**60, 2), (1, 20)),
    "far apart": factors((2.0**-100, 1), (1, 50_000), (2.0**100, 2), (1, 50_000), (2.0**-100, 1)),
    "underflow stays": factors((2.0**-100, 12), (2, 3000)),
    "infinity stays": factors((torch.inf, 1), (0.5, 3000)),
    "zero times infinity": factors((0, 1), (2, 300), (torch.inf, 1), (2, 5)),
}


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float64, torch.complex64])
def test_running_products_follow_the_cpu(dtype, request):
    if dtype != torch.float32 and not request.config.getoption("--full"):
        pytest.skip("each dtype takes seconds to compile")
    needs_dtype(dtype)
    for name, x in FACTORS.items():
        if not (dtype.is_complex and "infinity" in name):
            assert_close(x.to(dtype).vk().cumprod(0), x.to(dtype).cumprod(0), exact=True)


@pytest.mark.filterwarnings("ignore:index_reduce")
def test_other_products_do_not_overflow_on_the_way():
    for name, x in FACTORS.items():
        expected, x = x.cumprod(0)[-1].float(), x.float().vk()
        columns = torch.stack([x, x], 1)
        assert_close(columns.cumprod(0)[-1, 1], expected, exact=True)
        scattered = x.new_ones(1, 2).index_reduce(0, torch.zeros_like(x, dtype=torch.long), columns, "prod")
        assert_close(scattered[0, 1], expected, exact=True)
        if name != "underflow stays":  # A reduction has no order, on the CPU either.
            assert_close(x.prod(), expected, exact=True)


def test_compiled_code_keeps_to_the_range():
    def function(x, rows):
        return x.prod(), x.cumprod(0), torch.cdist(rows[:30], rows[30:])

    x, rows = FACTORS["zero, then overflow"].float(), noise(40, 8) * 1e-20
    for ours, theirs in zip(
        torch.compile(function)(x.vk(), rows.vk()), function(x.double(), rows.double()), strict=True
    ):
        assert_close(ours, theirs.float(), sums=True)


def test_gradients_of_products_that_leave_the_range():
    for x in (factors((0, 1), (2, 100), (0, 1), (2, 300)), factors((2.0**-40, 2), (2.0**40, 4))):
        for function in (lambda x: x.cumprod(0)[-1], torch.prod):
            gradient = torch.func.grad(function)
            ours, theirs = gradient(x.float().vk()).cpu(), gradient(x.float())
            assert_close(ours.where(theirs.isfinite(), 0), theirs.nan_to_num(0, 0, 0), exact=True)
