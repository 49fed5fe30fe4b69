import pytest
import torch
import torch.nn.functional as F

from tests.support import assert_matches_cpu, counting, noise


@pytest.mark.parametrize(
    ("dtype", "width"),
    [(torch.uint8, 7), (torch.bool, 6), (torch.half, 6), (torch.bfloat16, 64), (torch.float, 6), (torch.cdouble, 3)],
)
def test_rows_are_copied_in_units_of_every_size(dtype, width):
    table, ids = noise(50, width + 2, dtype=dtype), torch.randint(50, (3, 401))
    for view in (table[:, :width].contiguous(), table[:, 1:-1], table[:, 2:]):
        assert_matches_cpu(lambda weight, ids: F.embedding(ids, weight), view, ids, exact=True)


def test_embedding_is_one_dispatch():
    weight, ids = noise(9, 8).to("vk"), torch.randint(9, (2, 5), dtype=torch.int32).to("vk")
    with counting() as counts:
        rows = F.embedding(ids, weight)
    assert counts["dispatches"] == 1
    assert torch.equal(rows.cpu(), weight.cpu()[ids.cpu()])


def test_indices_may_be_lists_masks_negative_or_on_the_host():
    def pick(table):
        view, rows = table[1:, ::2], torch.tensor([3, -4, 3])
        return table[table > 0], view[[0, -1], [2, 1]], view[rows], table[torch.tensor([True, False] * 2 + [True])]

    assert_matches_cpu(pick, torch.randint(-90, 90, (5, 8)))


def test_separated_indices_broadcast_against_each_other():
    table = noise(3, 4, 5, 2, 6, 3).permute(5, 1, 2, 0, 4, 3)
    first, second, third = torch.randint(-3, 3, (2, 1)), torch.randint(5, (7,)), torch.randint(6, (2, 7))
    assert_matches_cpu(lambda t, a, b, c: t[a, :, b, :, c], table, first, second, third, exact=True)


@pytest.mark.parametrize("shape", [(1,), (1023,), (3, 1025), (2, 3, 1, 5, 7), (2_200_003,)])
def test_nonzero_keeps_the_order_across_tiles_and_groups(shape):
    mask = torch.rand(shape) < 0.3
    assert_matches_cpu(torch.nonzero, mask)
    assert_matches_cpu(torch.nonzero, mask.view(-1)[1:9000])


def test_nan_is_nonzero_and_negative_zero_is_not():
    assert_matches_cpu(torch.nonzero, torch.tensor([0.0, float("nan"), -0.0, 1e-30]))


def test_printing_needs_no_fallback_and_no_float64():
    values = torch.tensor([[1.5, float("nan")], [0.0, -2e3]])
    with counting() as counts:
        text = repr(values.to("vk"))
    assert counts["fallbacks"] == 0
    assert text.startswith(repr(values)[:-1])
