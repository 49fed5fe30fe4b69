import pytest
import torch

from tests.ops.sparse.support import COO, CSC, CSR, assert_same, check, matrix, scattered
from tests.support import assert_close, counting, needs_dtype, noise

each_layout = pytest.mark.parametrize("layout", [COO, CSR, CSC], ids=str)


def whole(*shape, dtype=torch.float32):
    return noise(*shape, dtype=torch.int8).to(dtype)


@each_layout
@pytest.mark.parametrize("columns", [0, 3, 8])
def test_with_a_dense_matrix_on_either_side(layout, columns):
    sparse = matrix(layout)
    check(torch.mm, sparse, whole(7, columns))
    check(torch.mm, whole(columns, 5), sparse)
    check(lambda x, a, b: torch.addmm(x, a, b, beta=2, alpha=-3), whole(columns), sparse, whole(columns, 7).T)


@pytest.mark.parametrize("layout", [COO, CSR], ids=str)
def test_gradients(layout):
    check(torch.sparse.mm, matrix(layout), whole(7, 3), gradients=True)
    check(torch.sparse.addmm, whole(5, 3), matrix(layout), whole(7, 3), gradients=True)


def test_vectors_batches_and_rows():
    check(torch.mv, matrix(CSR), whole(7))
    check(torch.mv, scattered(), whole(7))
    check(torch.bmm, scattered((3, 4, 5), 3, 30), whole(3, 5, 2))
    check(lambda a, b: torch.hspmm(a, b).coalesce(), matrix(COO, count=4), whole(7, 3))


def test_an_addend_whose_factor_is_zero_is_not_read():
    check(lambda x, a, b: torch.addmm(x, a, b, beta=0), torch.full((5, 3), torch.nan), matrix(COO), whole(7, 3))


@pytest.mark.parametrize("dtype", [torch.half, torch.bfloat16, torch.double, torch.cfloat, torch.int64], ids=str)
def test_each_dtype(dtype):
    needs_dtype(dtype)
    sparse, dense = matrix(COO, dtype=dtype), whole(7, 8, dtype=dtype)
    assert_same(sparse.vk() @ dense.vk(), sparse.to_dense() @ dense)


@pytest.mark.parametrize("columns", [1, 8])
def test_rows_of_very_uneven_length(columns):
    lengths = torch.tensor([0, 31, 70_000, 1, 0, 2048, 33, 5000, 64, 0])
    rows = torch.arange(len(lengths)).repeat_interleave(lengths)
    indices = torch.stack([rows, torch.randint(50, rows.shape)])[:, torch.randperm(len(rows))]
    sparse, dense = torch.sparse_coo_tensor(indices, whole(len(rows)), (10, 50)), whole(50, columns)
    assert_same(sparse.vk() @ dense.vk(), sparse.to_dense() @ dense)


def test_a_product_of_compressed_rows_is_one_dispatch_and_can_be_captured():
    sparse, dense = matrix(CSR), whole(7, 4)
    inputs = sparse.vk(), dense.vk()
    with counting() as counts:
        torch.mm(*inputs)
    with torch.vk.graph(graph := torch.vk.Graph()):
        result = torch.mm(*inputs)
    graph.replay()
    assert counts["dispatches"] == 1
    assert_same(result, sparse @ dense)


def test_two_sparse_matrices():
    a, b = matrix(COO), matrix(COO, (7, 4))
    check(torch.sparse.mm, a, b, gradients=True)
    assert_same(a.vk().to_sparse_csr() @ b.vk().to_sparse_csr(), torch.sparse.mm(a, b).to_sparse_csr())


@pytest.mark.parametrize("depth", [0, 5, 200])
def test_a_sampled_product(depth):
    def sampled(pattern, a, b):
        return torch.sparse.sampled_addmm(pattern, a, b, beta=2, alpha=-1)

    check(sampled, matrix(CSR), whole(5, depth), whole(depth, 7), gradients=depth > 0)
    check(sampled, matrix(CSR), whole(2, 5, depth), whole(2, depth, 7))


@pytest.mark.parametrize(
    ("make", "error"),
    [
        (lambda: torch.sparse_coo_tensor([[0], [2]], [1.0], (2, 2)), IndexError),
        (lambda: torch.sparse_coo_tensor([[2], [0]], [1.0], (2, 2)), RuntimeError),
        (lambda: torch.sparse_csr_tensor([0, 9, 1], [0], [1.0], (2, 2)), RuntimeError),
    ],
)
def test_bad_indices_are_errors_and_harm_nothing(make, error):
    dense = torch.ones(2, 4, device="vk")
    with torch.sparse.check_sparse_tensor_invariants(False), pytest.raises(error):
        (make().vk() @ dense).cpu()
    assert_close(dense, torch.ones(2, 4))


def test_shapes_that_do_not_multiply():
    with pytest.raises(RuntimeError, match="5x7 and 6x2"):
        matrix(CSR).vk() @ whole(6, 2).vk()
