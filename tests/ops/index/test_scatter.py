import pytest
import torch
import torch.nn.functional as F

from tests.support import assert_matches_cpu, needs_dtype, noise


@pytest.fixture
def deterministic():
    torch.use_deterministic_algorithms(True)
    yield
    torch.use_deterministic_algorithms(False)


def skewed(rows, count):
    """Indices with a few long runs of equal ones, and many short runs."""
    return (torch.rand(count) ** 6 * rows).long()


@pytest.mark.parametrize(
    ("dtype", "width"),
    [(torch.float, 8), (torch.float, 3), (torch.bfloat16, 16), (torch.cfloat, 2), (torch.int8, 1), (torch.bool, 5)],
)
def test_long_runs_of_one_index_are_summed(dtype, width):
    table, source = noise(40, width, dtype=dtype), noise(5003, width, dtype=dtype)
    assert_matches_cpu(torch.index_add, table, 0, skewed(40, 5003), source, sums=True)


def test_a_run_longer_than_one_thread_could_loop_is_summed():
    index, source = torch.zeros(70_001, dtype=torch.long), torch.ones(70_001)
    assert_matches_cpu(torch.scatter_add, torch.zeros(2), 0, index, source, exact=True)


def test_very_many_single_elements_are_summed():
    index, source = torch.randint(5000, (2, 140_000)), torch.randint(-9, 9, (2, 140_000)).float()
    assert_matches_cpu(torch.scatter_add, torch.zeros(2, 5000), 1, index, source, exact=True)


def test_int64_sums_carry_between_words():
    source = torch.randint(-(2**45), 2**45, (3000,))
    assert_matches_cpu(torch.index_add, torch.full((4,), -1), 0, torch.randint(4, (3000,)), source)


@pytest.mark.parametrize("include_self", [True, False])
@pytest.mark.parametrize(("reduce", "dtype"), [("mean", torch.long), ("amax", torch.float), ("amin", torch.float)])
def test_reductions_over_long_runs(reduce, dtype, include_self):
    source = noise(2, 1500, dtype=dtype)
    if dtype.is_floating_point:
        source[0, 700] = float("nan")
    table, index = noise(2, 300, dtype=dtype), skewed(300, 3000).view(2, -1)
    assert_matches_cpu(torch.scatter_reduce, table, 1, index, source, reduce, include_self=include_self, exact=True)


@pytest.mark.parametrize("options", [{}, {"padding_idx": 0}, {"padding_idx": -1, "scale_grad_by_freq": True}])
def test_embedding_backward(options):
    weight, ids = noise(300, 12).requires_grad_(), skewed(300, 2400).view(4, -1).t()
    assert_matches_cpu(F.embedding, ids, weight, sums=True, **options)


def test_embedding_backward_repeats_bit_for_bit():
    weight, ids, upstream = noise(50, 16).to("vk").requires_grad_(), skewed(50, 3000).to("vk"), noise(3000, 16).to("vk")
    first, second = (torch.autograd.grad(F.embedding(ids, weight), weight, upstream)[0].cpu() for _ in range(2))
    assert torch.equal(first, second)


@pytest.mark.parametrize("dtype", [torch.float, torch.double, torch.cfloat, torch.cdouble], ids=str)
def test_sums_of_very_many_elements(dtype):
    needs_dtype(dtype)
    table, index, source = noise(1000, dtype=dtype), torch.randint(1000, (1 << 18,)), noise(1 << 18, dtype=dtype)
    assert_matches_cpu(torch.scatter_add, table, 0, index, source, sums=True)


@pytest.mark.usefixtures("deterministic")
@pytest.mark.parametrize("dtype", [torch.float, torch.double], ids=str)
def test_deterministic_sums_repeat_bit_for_bit(dtype):
    needs_dtype(dtype)
    index, source = skewed(100, 1 << 18).to("vk"), noise(1 << 18, dtype=dtype).to("vk")
    first, second = (source.new_zeros(100).scatter_add_(0, index, source).cpu() for _ in range(2))
    assert torch.equal(first, second)


@pytest.mark.usefixtures("deterministic")
def test_the_last_duplicate_wins_when_deterministic():
    assert_matches_cpu(torch.index_copy, noise(9, 4), 0, skewed(9, 3000), noise(3000, 4), exact=True)


@pytest.mark.parametrize(("shape", "indices"), [((0,), 1), ((0, 4), 1), ((2, 0), 2), ((0, 2, 3), 2)], ids=str)
def test_the_gradient_of_selecting_nothing_from_nothing(shape, indices):
    nothing = torch.zeros(0, dtype=torch.int64)
    assert_matches_cpu(lambda x, index: x[(index,) * indices], noise(*shape).requires_grad_(), nothing)


def test_writes_reach_the_base_of_a_view():
    def write(table, rows):
        view = table[1:, ::2]
        view.index_put_((rows,), torch.arange(4).to(table.device), accumulate=True)
        view[view < -40] = 0
        view[[0, -1], [2, 1]] = 7
        view.t().put_(rows, rows)
        return table

    assert_matches_cpu(write, torch.randint(-90, 90, (5, 8)), torch.tensor([3, -4, 3]))


@pytest.mark.parametrize("dims", [(1, 2), (0, 2), (1, 3), (3,)])
def test_accumulating_through_several_indices(dims):
    def accumulate(table, positions, values):
        indices = [positions[dims.index(dim)] if dim in dims else None for dim in range(4)]
        return torch.ops.aten.index_put(table, indices, values.expand_as(torch.ops.aten.index(table, indices)), True)

    positions = [torch.randint(-3, 3, (5, 1), dtype=torch.int32), torch.randint(3, (6,))]
    assert_matches_cpu(accumulate, noise(3, 4, 5, 6).permute(2, 0, 3, 1), positions, noise(1), sums=True)


@pytest.mark.parametrize("include_self", [False, True])
@pytest.mark.parametrize("reduce", ["amax", "amin"])
def test_extremes_of_very_many_elements(reduce, include_self):
    table, values, index = noise(100_000), noise(1 << 18), torch.randint(100_000, (1 << 18,))
    table[:50], table[50:100], values[:50], values[50:100] = (sign * float("nan") for sign in (1, -1, 1, -1))
    assert_matches_cpu(torch.scatter_reduce, table, 0, index, values, reduce, include_self=include_self, exact=True)
