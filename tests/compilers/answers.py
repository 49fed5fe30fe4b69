"""What a real GPU would tell torch-vk, where that decides which kernels follow."""

from array import array


def matrix_layout(gpu):
    """Which elements of a sum and of a left operand each of 32 threads holds, as RADV lays them out."""
    rdna4 = gpu.chip == "gfx1201"
    places = [(lane % 16, i + lane // 16 * 8 if rdna4 else 2 * i + lane // 16) for lane in range(32) for i in range(8)]
    sums = [16 * major + minor for minor, major in places]
    return array("i", sums + [16 * minor + major if rdna4 else -1 for minor, major in places]).tobytes()


def answers(gpu):
    """By a kernel's name, the bytes that the host reads after it."""
    return {"matrix_layout": matrix_layout(gpu)} if gpu.driver == "radeon" else {}
