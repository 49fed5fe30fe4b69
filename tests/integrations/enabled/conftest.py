"""`enable` cannot be undone, so the check_*.py files here run in a process that test_integrations.py starts."""

import pytest
import safetensors.torch  # noqa: F401  One library that is imported before the call. The others come after it.
import torch

import torch_vk

torch_vk.integrations.enable()


@pytest.fixture(autouse=True)
def seeded_and_synchronized():
    torch.manual_seed(0)
    yield
    torch.vk.synchronize()
    assert torch.vk.stats()["fallbacks"] == 0
