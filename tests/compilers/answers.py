"""What a real GPU would tell torch-vk, where that decides which kernels follow."""

from array import array

from tests.compilers.gpus import GPUS
from tests.support.matrix_layouts import LAYOUTS

LAYOUT_OF_CHIP = {GPUS[name].chip: layout for name, layout in LAYOUTS.items()}


def matrix_layout(layout):
    """The result of csrc/kernels/attention/matrix_layout.glsl."""
    positions = array("i")
    for share in layout.sum, layout.left, layout.right:
        for lane in range(layout.lanes):
            places = [share.place(lane, element) for element in range(share.length)]
            positions.extend([16 * row + column for row, column in places] + [-1] * (16 - share.length))
    return positions.tobytes()


def answers(gpu):
    """By a kernel's name, the bytes that the host reads after it."""
    return {"matrix_layout": matrix_layout(LAYOUT_OF_CHIP[gpu.chip])} if gpu.chip in LAYOUT_OF_CHIP else {}
