import pytest
import torch
from torch._inductor.utils import fresh_cache


@pytest.fixture(scope="package", autouse=True)
def empty_compiler_caches():
    with fresh_cache():
        yield


@pytest.fixture(autouse=True)
def untraced():
    torch.compiler.reset()
    torch.manual_seed(0)
