import pytest
import torch

from tests.support import counting


@pytest.fixture(autouse=True)
def wholly_on_the_device(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    torch.ones(1, device="vk")  # Libraries choose a software device only once the program has used it.
    with counting() as counts:
        yield
    assert counts["fallbacks"] == 0
