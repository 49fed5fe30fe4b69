import pytest
import torch
from torch._inductor.utils import fresh_cache


@pytest.fixture(scope="package", autouse=True)
def empty_compiler_caches():
    with fresh_cache(), torch._inductor.config.patch({"cpp.cxx": ("no-test-may-need-a-compiler",)}):
        yield


@pytest.hookimpl(tryfirst=True)
def pytest_pyfunc_call():
    torch.compiler.reset()
    # pytest's handlers on this logger would make the compiler write out every graph.
    torch._logging._internal.trace_log.handlers.clear()
