"""Rewrites the kernels to take their subgroups from subgroups.glsl, and their matrices from matrices.glsl."""

import re
from pathlib import Path

HERE = Path(__file__).parent
KERNELS = HERE.parent.parent / "csrc/kernels"

# An operation that has no emulation fails to compile, rather than run on the device's own subgroups.
REWRITES = {
    r"\b(gl_Subgroup\w+|gl_NumSubgroups|subgroup[A-Z]\w+|coopMat\w+)": r"emulated_\1",
    r"controlBarrier\(gl_ScopeSubgroup[^)]*\)": "barrier()",
    # The elements of a matrix, as attention and its probe name them.
    r"\[(\w+_ELEMENT\([^]]*\))\]": r"[(\1) / 4][(\1) % 4]",
    r"\bmatrix\[(min\([^]]*)\]": r"OWN(matrix, \1)",
    r"\bmatrix\.length\(\)": "length_of(matrix)",
}


def describe(name, share, lanes):
    """In every layout, each bit of the lane and of the element's number adds its own step to the place."""

    def terms(number, count, place):
        steps = [place(1 << bit) for bit in range(count.bit_length() - 1)]
        return [f"({number} >> {bit} & 1u) * {16 * row + column}" for bit, (row, column) in enumerate(steps)]

    of_lane = terms("lane", lanes, lambda lane: share.place(lane, 0))
    of_element = terms("element", share.length, lambda element: share.place(0, element))
    place = " + ".join(of_lane + of_element)
    return f"#define {name}_LENGTH {share.length}\n#define {name}_PLACE(lane, element) {place}\n"


def write_shaders(folder, layout):
    texts = {path.relative_to(KERNELS).as_posix(): path.read_text() for path in KERNELS.rglob("*.glsl")}
    for pattern, replacement in REWRITES.items():
        texts = {name: re.sub(pattern, replacement, text) for name, text in texts.items()}

    group_size = "layout(local_size_x = THREADS) in;\n"
    before, after = texts["lib/prelude.glsl"].split(group_size)
    texts["lib/prelude.glsl"] = before + group_size + (HERE / "subgroups.glsl").read_text() + after
    if layout:
        for name, share in {"SUM": layout.sum, "LEFT": layout.left, "RIGHT": layout.right}.items():
            texts["lib/cooperative.glsl"] += describe(name, share, layout.lanes)
        texts["lib/cooperative.glsl"] += (HERE / "matrices.glsl").read_text()

    for name, text in texts.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
