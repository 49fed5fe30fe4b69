import pytest
import torch
from torch.ao import quantization

from tests.support import assert_matches_cpu, noise


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16])
def test_one_grid_for_the_tensor(dtype):
    x = noise(5, 40, dtype=dtype).t().requires_grad_()
    assert_matches_cpu(torch.fake_quantize_per_tensor_affine, x, 0.1, 3, -8, 15)
    assert_matches_cpu(torch.fake_quantize_per_tensor_affine, x, torch.tensor([0.1]), torch.tensor([3]).int(), -8, 15)


@pytest.mark.parametrize("zero_point", [torch.tensor([0, 3, -2]).int(), torch.tensor([0.25, 3.5, -2.0])])
def test_a_grid_for_each_channel(zero_point):
    x, scale = noise(4, 3, 9).requires_grad_(), torch.tensor([0.1, 0.03, 0.7])
    assert_matches_cpu(torch.fake_quantize_per_channel_affine, x, scale, zero_point, 1, -8, 15)


def test_a_zero_point_off_the_grid_raises():
    x, zero_point = torch.ones(2, 2, device="vk"), torch.tensor([0, 99], dtype=torch.int32, device="vk")
    with pytest.raises(RuntimeError, match="must be between"):
        torch.fake_quantize_per_channel_affine(x, x[0], zero_point, 0, 0, 15).cpu()


def test_learned_grids():
    x, scale, zero = (t.requires_grad_() for t in (noise(4, 2, 9), torch.tensor([0.1, 0.3]), torch.tensor([2.2, 0.9])))

    def quantize(x, scale, zero):
        whole = torch._fake_quantize_learnable_per_tensor_affine(x, scale[:1], zero[:1], -4, 11, 0.5)
        return whole, torch._fake_quantize_learnable_per_channel_affine(x, scale, zero, 1, -4, 11, 0.5)

    assert_matches_cpu(quantize, x, scale, zero, sums=True)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("kind", ["activation", "weight"])
def test_the_fused_observer_follows_its_input_until_it_is_switched_off(kind):
    def observe(batches):
        module = getattr(quantization.get_default_qat_qconfig("x86"), kind)().to(batches.device)
        results = [module(batches[0]), module(batches[1] * 3)]
        module.disable_observer()
        results.append(module(batches[2] * 9))
        module.disable_fake_quant()
        return *results, module(batches[0]), module.scale, module.zero_point

    assert_matches_cpu(observe, noise(3, 4, 2, 5).requires_grad_())
