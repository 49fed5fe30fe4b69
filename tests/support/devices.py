"""Makes the open device choose its tiles as another GPU would, so that kernels for hardware that we lack get executed.

    with imitating("rdna2"):
        assert_matches_cpu(...)

The device takes the other's registers, shared memory and dot products, the last in plain arithmetic if it lacks the
instruction. It takes the subgroup size and the shape of matrices only if it offers them.
"""

import contextlib

import torch

KIB = 1024
NO_MATRIX, SQUARE = (0, 0, 0), (16, 16, 16)

# The names are those of `Capabilities`. tests/compilers checks these figures against the drivers' own.
PLAIN = {
    "float64": True,
    **dict.fromkeys(("float16_dot", "bfloat16_dot", "int8_dot"), False),
    **dict.fromkeys(("float16_matrix", "bfloat16_matrix", "int8_matrix"), NO_MATRIX),
    "max_threads": 1024,
    "shared_memory_bytes": 64 * KIB,
    "unit_shared_memory_bytes": 64 * KIB,
}
GCN = PLAIN | {
    **dict.fromkeys(("subgroup_size", "min_subgroup_size", "max_subgroup_size"), 64),
    **{"thread_registers": 256, "subgroup_registers": 16 * KIB, "unit_registers": 64 * KIB},
}
RDNA2 = GCN | {"subgroup_size": 32, "min_subgroup_size": 32, "float16_dot": True, "int8_dot": True}
RDNA3 = RDNA2 | {"float16_matrix": SQUARE, "int8_matrix": SQUARE}
XE = PLAIN | {
    **{"subgroup_size": 8, "min_subgroup_size": 8, "max_subgroup_size": 32, "shared_memory_bytes": 48 * KIB},
    **{"thread_registers": 128, "subgroup_registers": KIB, "unit_registers": 112 * KIB},
    **{"float64": False, "int8_dot": True},
}
XE2 = XE | {
    **{"subgroup_size": 16, "min_subgroup_size": 16, "float64": True},
    **{"subgroup_registers": 2 * KIB, "unit_registers": 128 * KIB, "unit_shared_memory_bytes": 128 * KIB},
    **{"float16_matrix": (8, 16, 16), "bfloat16_matrix": (8, 16, 16), "int8_matrix": (8, 16, 32)},
}
DEVICES = {
    "vega": GCN | {"compute_units": 64},
    "rdna2": RDNA2 | {"compute_units": 60},
    "rdna3": RDNA3 | {"compute_units": 96, "unit_registers": 96 * KIB},
    "rdna3.5": RDNA3 | {"compute_units": 16},
    "rdna4": RDNA3 | {"compute_units": 64, "unit_registers": 96 * KIB, "bfloat16_matrix": SQUARE, "bfloat16_dot": True},
    "tiger-lake": XE | {"compute_units": 6, "max_threads": 512},
    "arc-a": XE | {"compute_units": 32},
    "lunar-lake": XE2 | {"compute_units": 8},
    "battlemage": XE2 | {"compute_units": 20},
}


def current_figures():
    figures = torch.ops.torch_vk.device_figures()
    return {name: tuple(numbers) if len(numbers) > 1 else numbers[0] for name, numbers in figures.items()}


def set_figures(figures):
    lists = {name: list(value) if isinstance(value, tuple) else [int(value)] for name, value in figures.items()}
    torch.ops.torch_vk.set_device_figures(lists)


def closest_shape(wanted, offered):
    """The same one, or else one that is as square or oblong, or else any."""
    if wanted == NO_MATRIX or not offered:
        return NO_MATRIX
    return max(map(tuple, offered), key=lambda s: (s == wanted, (s[0] == s[1]) == (wanted[0] == wanted[1]), s[2], s))


def runnable(wanted, own):
    """`wanted`, as far as a device with the figures `own` can run it."""
    figures = dict(wanted)
    for name in "float64", "max_threads", "shared_memory_bytes":
        figures[name] = min(wanted[name], own[name])
    for name in "subgroup_size", "min_subgroup_size", "max_subgroup_size":
        figures[name] = min(max(wanted[name], own["min_subgroup_size"]), own["max_subgroup_size"])
    for name, offered in torch.ops.torch_vk.matrix_shapes().items():
        figures[name] = closest_shape(wanted[name], offered if own[name] != NO_MATRIX else [])
    # With subgroups of another size, a unit shrinks or grows so that each thread's share stays the same.
    for name in "subgroup_registers", "unit_registers", "unit_shared_memory_bytes":
        figures[name] = wanted[name] * (figures["subgroup_size"] or 32) // wanted["subgroup_size"]
    return figures


@contextlib.contextmanager
def imitating(device, **changes):
    """`changes` replace figures of the device, which with None is the open one itself. Yields those that then hold.

    A product must be large to be offered every tile, unless `compute_units` is small.
    """
    own = current_figures()
    figures = runnable(DEVICES[device] | changes, own) if device else own | changes
    set_figures(figures)
    try:
        yield figures
    finally:
        set_figures(own)
