import pytest
import torch

WEIGHTS = torch.tensor([[0, 1, 3, 0, 4, 0], [2, 0, 0, 1, 0, 5.0]])
DRAWS = 20_000


def assert_frequencies(draws, weights):
    """Within five standard deviations, so a weight of zero is never drawn."""
    chances = weights / weights.sum()
    counts = draws.cpu().bincount(minlength=len(weights))
    assert ((counts - len(draws) * chances).abs() <= 5 * (len(draws) * chances * (1 - chances)).sqrt()).all()


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_multinomial_with_replacement_follows_the_weights(dtype):
    for draws, weights in zip(WEIGHTS.to("vk", dtype).multinomial(DRAWS, replacement=True), WEIGHTS, strict=True):
        assert_frequencies(draws, weights)


@pytest.mark.parametrize("samples", [1, 3])
def test_multinomial_without_replacement_follows_the_weights(samples):
    draws = WEIGHTS[0].to("vk").expand(DRAWS, -1).multinomial(samples).cpu()
    assert_frequencies(draws[:, 0], WEIGHTS[0])
    assert draws.sort().values.diff().all()


def test_no_noise_is_so_small_that_an_impossible_token_wins():
    chances = torch.zeros(64, 1 << 14, dtype=torch.float16, device="vk")
    chances[:, 77] = 1
    assert chances.multinomial(1).unique().tolist() == [77]


@pytest.mark.parametrize("replacement", [False, True])
@pytest.mark.parametrize("weights", [[0.0, 0.0], [1.0, -1.0], [1.0, float("nan")], [1.0, float("inf")]])
def test_multinomial_rejects_impossible_weights(weights, replacement):
    with pytest.raises(RuntimeError, match="probabilit"):
        torch.tensor(weights).to("vk").multinomial(2, replacement).cpu()


@pytest.mark.parametrize(("count", "dtype"), [(0, torch.int64), (100, torch.float16), (5000, torch.int64)])
def test_randperm_is_a_permutation(count, dtype):
    assert torch.equal(
        torch.randperm(count, dtype=dtype, device="vk").cpu().sort().values, torch.arange(count).to(dtype)
    )


def test_randperm_is_shuffled_and_follows_its_generator():
    first, second, third = (
        torch.randperm(5000, generator=torch.Generator("vk").manual_seed(seed), device="vk").cpu() for seed in (1, 1, 2)
    )
    assert torch.equal(first, second)
    assert torch.stack([first, third, torch.arange(5000)]).float().corrcoef().triu(1).abs().max() < 5 / 5000**0.5
