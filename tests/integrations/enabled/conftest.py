"""The check_*.py files here run in a process that test_integrations.py starts.

They need two devices, the first needs a process that has used none, and the last two map CUDA for good.
"""

import pytest
import torch

import torch_vk  # noqa: F401


@pytest.fixture(autouse=True)
def device_in_use():
    """Libraries take a software device only then."""
    torch.ones(1, device="vk")


@pytest.fixture(autouse=True)
def seeded_and_synchronized():
    torch.manual_seed(0)
    yield
    torch.vk.synchronize()
    assert torch.vk.stats()["fallbacks"] == 0
