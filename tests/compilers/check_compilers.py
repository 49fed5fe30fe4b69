"""`make test-compilers` names this file, which the plain suite leaves out."""

import os
from concurrent.futures import ThreadPoolExecutor

import pytest

from scripts.check_kernels import SHADERS
from tests.compilers.gpus import GPUS
from tests.compilers.rules import RULES, faults
from tests.compilers.shim import build_loader, compile_for


@pytest.fixture(scope="module")
def cases(request):
    """By GPU, the future of its cases. Those of the selected tests are all compiled side by side."""
    build_loader()
    names = dict.fromkeys(
        item.callspec.params["name"] for item in request.session.items if item.module is request.module
    )
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as threads:
        yield {name: threads.submit(compile_for, name) for name in names}


@pytest.mark.parametrize("rule", RULES)
@pytest.mark.parametrize("name", GPUS)
def test_every_kernel(cases, name, rule):
    if found := faults(rule, cases[name].result(), GPUS[name]):
        pytest.fail("\n".join(found), pytrace=False)


@pytest.mark.parametrize("name", GPUS)
def test_every_shader_file_is_reached(cases, name):
    reached = set().union(*(kernel.files for case in cases[name].result() for kernel in case.kernels))
    files = {path.relative_to(SHADERS).as_posix() for path in SHADERS.rglob("*.glsl")}
    assert files - reached <= {"attention/matrix_layout.glsl"}  # Only some GPUs are asked.
