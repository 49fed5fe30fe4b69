import pytest
import torch

from tests.support import needs_dtype


def pytest_generate_tests(metafunc):
    if "dtype" in metafunc.fixturenames:
        others = [torch.complex64, torch.float64, torch.complex128] if metafunc.config.getoption("--full") else []
        metafunc.parametrize("dtype", [torch.float32, *others], ids=str, indirect=True)


@pytest.fixture
def dtype(request):
    needs_dtype(request.param)
    return request.param
