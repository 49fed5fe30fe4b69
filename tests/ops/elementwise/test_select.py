import math

import pytest
import torch

from tests.support import assert_matches_cpu, counting, noise


def test_nan_survives_clamping_and_the_extremes():
    def extremes(x, y):
        return x.clamp(-1, 1), x.clamp(min=0), x.clamp_max(math.nan), x.relu(), x.maximum(y), x.minimum(y), x.fmax(y)

    x = torch.tensor([math.nan, -math.inf, 0.25, 3.0, math.inf, -2.0])
    assert_matches_cpu(extremes, x, x.flip(0), exact=True)
    assert x.to("vk").clamp(max=math.nan).isnan().all()  # The CPU agrees in PyTorch 2.13, but not in 2.11.


def test_masked_fill_is_one_dispatch_and_refuses_what_the_cpu_does():
    x, mask = noise(4, 8, dtype=torch.float16).to("vk"), noise(8, dtype=torch.bool).to("vk")
    with counting() as counts:
        x.masked_fill(mask, -math.inf)
    assert counts["dispatches"] == 1
    with pytest.raises(RuntimeError, match="overflow"):
        x.masked_fill(mask, -1e9)
    with pytest.raises(RuntimeError, match="boolean masks"):
        x.masked_fill(mask.int(), 0)


def test_filling_an_expanded_tensor_warns():
    x = torch.zeros(1, device="vk").expand(3)
    with pytest.warns(UserWarning, match="expanded tensors"):
        x.masked_fill_(torch.ones(3, dtype=torch.bool, device="vk"), 2)
