import torch

from tests.support import assert_matches_cpu, op_db_test

test_op_db = op_db_test("cumsum", "cumprod", "cummax", "cummin", "logcumsumexp", sums=True)


def test_large_integers_add_up_exactly():
    assert_matches_cpu(torch.cumsum, torch.tensor([2**24 + 5, -(2**31) - 9, 2**45 + 3, -(2**60) - 1]), 0, exact=True)
