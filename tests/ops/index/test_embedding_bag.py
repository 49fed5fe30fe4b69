import pytest
import torch
import torch.nn.functional as F

from tests.support import assert_matches_cpu, counting, noise

OFFSETS = torch.tensor([0, 0, 1, 40, 40, 290, 300])


@pytest.mark.parametrize("mode", ["sum", "mean", "max"])
@pytest.mark.parametrize("options", [{}, {"padding_idx": 2, "include_last_offset": True}])
@pytest.mark.parametrize("index_dtype", [torch.int32, torch.int64])
@pytest.mark.parametrize("scale", [1, 13], ids=["short", "long"])
def test_bags_of_every_size(mode, options, index_dtype, scale):
    weight, indices = noise(9, 8).requires_grad_(), torch.randint(9, (300 * scale,), dtype=index_dtype)
    offsets = OFFSETS.to(index_dtype) * scale
    assert_matches_cpu(F.embedding_bag, indices, weight, offsets, mode=mode, sums=True, **options)


@pytest.mark.parametrize("mode", ["sum", "mean", "max"])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_a_huge_bag_among_short_ones(mode, dtype):
    """Its walk would outlast the loops of an old lavapipe. Whole pieces of it hold only padding."""
    weight, indices = noise(5000, 8, dtype=dtype).requires_grad_(), torch.randint(5000, (100_000,))
    indices[:3000] = 2
    offsets = torch.cat([torch.arange(300), torch.arange(99_328, 100_000, 2)])
    assert_matches_cpu(F.embedding_bag, indices, weight, offsets, mode=mode, padding_idx=2, sums=True)


@pytest.mark.parametrize("mode", ["sum", "max"])
@pytest.mark.parametrize(
    ("shape", "indices", "offsets"), [((3, 0), 4, 2), ((3, 2), 0, 2), ((3, 2), 0, 0), ((0, 2), 0, 1)]
)
def test_bags_without_columns_indices_or_offsets(mode, shape, indices, offsets):
    weight = noise(*shape).vk().requires_grad_()
    indices, offsets = (torch.zeros(size, dtype=torch.long, device="vk") for size in (indices, offsets))
    rows = F.embedding_bag(indices, weight, offsets, mode=mode)
    rows.sum().backward()
    assert torch.equal(rows.cpu(), torch.zeros(len(offsets), shape[1]))
    assert torch.equal(weight.grad.cpu(), torch.zeros(shape))


def test_short_bags_take_one_dispatch():
    operands = noise(9, 8).vk(), torch.randint(9, (300,)).vk(), OFFSETS.vk()
    with counting() as counts:
        torch.embedding_bag(*operands)
    assert counts["dispatches"] == 1


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_weighted_bags(dtype):
    weight, factors = noise(9, 5, dtype=dtype).requires_grad_(), noise(4, 6, dtype=dtype).requires_grad_()
    options = {"mode": "sum", "per_sample_weights": factors, "padding_idx": 1}
    assert_matches_cpu(F.embedding_bag, torch.randint(9, (4, 6)), weight, sums=True, **options)


def test_bad_offsets_and_indices_raise():
    weight, indices = noise(3, 2).to("vk"), torch.tensor([0, 1, 2]).to("vk")
    with pytest.raises(RuntimeError, match="offsets must"):
        F.embedding_bag(indices, weight, torch.tensor([0, 4]).to("vk")).cpu()
    with pytest.raises(IndexError, match="embedding_bag: index 3"):
        F.embedding_bag(indices[None] + 1, weight).cpu()


@pytest.mark.parametrize("norm_type", [1.0, 2.0])
def test_max_norm_rescales_each_selected_row_once(norm_type):
    def look_up(weight, indices):
        return F.embedding(indices, weight, max_norm=2.0, norm_type=norm_type), weight

    assert_matches_cpu(look_up, noise(30, 4), torch.randint(20, (3, 15)))
