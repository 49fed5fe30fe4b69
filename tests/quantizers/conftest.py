import pytest
import torch

from tests.quantizers.support import tiny_llama


@pytest.fixture(scope="session")
def saved_llama(tmp_path_factory):
    torch.manual_seed(0)
    tiny_llama().save_pretrained(folder := tmp_path_factory.mktemp("llama"))
    return folder


@pytest.fixture
def uncompiled():
    """Some of bitsandbytes' CPU kernels would compile themselves."""
    with torch.compiler.set_stance("force_eager"):
        yield
