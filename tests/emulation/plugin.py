"""Runs any tests on lavapipe as if it were another GPU, with that one's subgroups, matrices, shared memory and tiles.

    python -m pytest -p tests.emulation.plugin --emulate battlemage tests/ops/attention

Unlike `imitating`, that is not bound by what the device offers. Matrices are emulated for half types only. The
validation layer would object to the sizes, so it must be off.
"""

import os

import pytest

from tests.emulation.shaders import write_shaders
from tests.support.devices import DEVICES, NO_MATRIX, SQUARE, current_figures, set_figures
from tests.support.matrix_layouts import LAYOUTS, nvidia

NVIDIA = DEVICES["rdna2"] | {
    **dict.fromkeys(("float16_matrix", "bfloat16_matrix"), SQUARE),
    **{"max_subgroup_size": 32, "float16_dot": False, "compute_units": 132, "shared_memory_bytes": 48 << 10},
    **{"thread_registers": 255, "subgroup_registers": 255 * 32, "unit_shared_memory_bytes": 96 << 10},
}
# Each has its figures and the layout of its matrices.
GPUS = {name: (DEVICES[name], LAYOUTS.get(name)) for name in ("vega", "rdna2", "rdna3", "rdna4", "arc-a", "battlemage")}
GPUS |= {"nvidia": (NVIDIA, nvidia(16)), "nvidia-oblong": (NVIDIA, nvidia(8))}


def pytest_addoption(parser):
    parser.addoption("--emulate", choices=GPUS, required=True, help="the GPU to emulate")


@pytest.fixture(scope="session", autouse=True)
def emulated(request, tmp_path_factory):
    """The figures of the emulated GPU."""
    figures, layout = GPUS[request.config.option.emulate]
    figures = figures | {"int8_matrix": NO_MATRIX}
    for name in "float16_matrix", "bfloat16_matrix":
        figures[name] = layout.shape if layout and figures[name] != NO_MATRIX else NO_MATRIX
    shaders = tmp_path_factory.mktemp("shaders")
    write_shaders(shaders, layout)
    os.environ["TORCH_VK_SHADER_DIR"] = str(shaders)
    os.environ["TORCH_VK_TRUST_DRIVER"] = "1"  # A wrong result must fail a test, and not hide the matrices.
    set_figures(figures | {"float64": current_figures()["float64"]})
    return figures
