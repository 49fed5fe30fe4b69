import copy

import pytest
import torch

from tests.ops.sparse.support import COO, CSC, CSR, assert_same, check, matrix
from tests.ops.sparse.test_coo import saved_and_loaded

LAYOUTS = [COO, CSR, CSC]


@pytest.mark.parametrize("source", [torch.strided, *LAYOUTS], ids=str)
@pytest.mark.parametrize("count", [0, 12])
def test_conversions(source, count):
    sparse = matrix(COO if source == torch.strided else source, count=count)
    sparse = sparse.to_dense() if source == torch.strided else sparse
    check(torch.Tensor.to_dense, sparse)
    for layout in LAYOUTS:
        check(lambda x, layout=layout: x.to_sparse(layout=layout), sparse)


def test_a_batch_with_32_bit_indices():
    parts = torch.tensor([[0, 2, 3], [0, 0, 3]]).int(), torch.tensor([[0, 2, 1], [0, 1, 2]]).int()
    sparse = torch.sparse_csr_tensor(*parts, torch.arange(12.0).view(2, 3, 2), (2, 2, 3, 2))
    for function in (torch.Tensor.to_dense, torch.Tensor.to_sparse, torch.Tensor.to_sparse_csc, lambda x: x[1]):
        check(function, sparse)


@pytest.mark.parametrize(
    "copier", [torch.clone, copy.copy, saved_and_loaded, lambda x: x.cpu().vk(), lambda x: x.t().t()]
)
def test_copies(copier):
    sparse = matrix(CSR)
    assert_same(copier(sparse.vk()), sparse)


def test_invariants_are_checked_on_request():
    with pytest.raises(RuntimeError, match="sorted and distinct"):
        torch.sparse_csr_tensor([0, 2], [1, 0], [1.0, 2.0], (1, 2), device="vk", check_invariants=True)


def test_blocks_are_held_but_not_made_from_other_entries():
    dense = matrix(COO, (4, 6)).to_dense()
    assert_same(dense.vk().to_sparse_bsr((2, 3)).to_dense(), dense)
    for convert in (
        lambda x: x.to_sparse_bsr((2, 3)),
        lambda x: x.to_sparse(layout=torch.sparse_bsr, blocksize=(2, 3)),
    ):
        with pytest.raises(NotImplementedError, match="to_dense"):
            convert(dense.vk().to_sparse_csr())
