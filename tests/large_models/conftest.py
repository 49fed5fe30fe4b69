import pytest

from torch_vk._patches import choice


@pytest.fixture(autouse=True)
def libraries_take_vk(monkeypatch):
    """As they do on a GPU."""
    monkeypatch.setattr(choice, "_chosen", True)
