"""Sparse tensors to test with, and a comparison of their indices and values."""

import torch

from tests.support import assert_close, counting, noise

COO, CSR, CSC = torch.sparse_coo, torch.sparse_csr, torch.sparse_csc
PARTS = {
    COO: ("_indices", "_values"),
    CSR: ("crow_indices", "col_indices", "values"),
    CSC: ("ccol_indices", "row_indices", "values"),
}


def scattered(sizes=(5, 7), sparse_dim=2, count=60, dtype=torch.float32):
    """Uncoalesced, with whole values, so that every order of summation gives the same."""
    indices = (torch.rand(sparse_dim, count) * torch.tensor(sizes[:sparse_dim]).view(-1, 1)).long()
    return torch.sparse_coo_tensor(indices, noise(count, *sizes[sparse_dim:], dtype=torch.int8).to(dtype), sizes)


def matrix(layout, sizes=(5, 7), count=12, dtype=torch.float32):
    return scattered(sizes, 2, count, dtype).coalesce().to_sparse(layout=layout)


def assert_same(actual, expected, device="vk", exact=True):
    def describe(tensor):
        sparsity = (tensor.sparse_dim(), tensor.is_coalesced()) if tensor.is_sparse else ()
        return tensor.layout, tensor.shape, tensor.dtype, *sparsity

    assert describe(actual) == describe(expected)
    for name in PARTS.get(expected.layout, ["detach"]):
        ours, theirs = (getattr(tensor.detach(), name)() for tensor in (actual, expected))
        assert ours.device.type == actual.device.type == device
        assert_close(ours, theirs, exact=exact, sums=True)


def check(function, *inputs, gradients=False, exact=True):
    """Results that the CPU leaves uncoalesced are compared coalesced, as their order is open."""

    def run(device):
        leaves = [x.detach().to(device, copy=True).requires_grad_(gradients) for x in inputs]
        result = function(*leaves)
        if not gradients:
            return [result]
        dense = result.to_dense()
        upstream = (torch.arange(dense.numel()) % 5).view(dense.shape).to(dense)
        return [result, *torch.autograd.grad(dense, leaves, upstream)]

    with counting() as counts:
        results = run("vk")
    assert counts["fallbacks"] == 0
    for actual, expected in zip(results, run("cpu"), strict=True):
        if expected.is_sparse and not expected.is_coalesced():
            actual, expected = actual.coalesce(), expected.coalesce()
        assert_same(actual, expected, exact=exact)
