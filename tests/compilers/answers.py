"""What a real GPU would tell torch-vk, where that decides which kernels follow."""

from array import array

from tests.support.matrix_layouts import LAYOUTS

LAYOUT_OF_CHIP = {
    **{"navi31": "rdna3", "strix1": "rdna3", "gfx1201": "rdna4"},
    **{"56a0": "arc-a", "64a0": "xe2", "e20b": "xe2"},
}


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
    return {"matrix_layout": matrix_layout(LAYOUTS[LAYOUT_OF_CHIP[gpu.chip]])} if gpu.chip in LAYOUT_OF_CHIP else {}
