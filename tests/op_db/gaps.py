"""The entries that do not run on the device. Each must refuse cleanly or be right, and fails once it passes."""

import dataclasses

from tests.op_db.cases import dtype_name, matches


@dataclasses.dataclass(frozen=True)
class Gap:
    reason: str
    entries: str  # Patterns, parted by spaces.
    dtypes: str = "*"


GAPS = [
    Gap("runs a factorization on the CPU", "linalg.eig linalg.eigvals linalg.ldl_*"),
    Gap("exists only for the CPU", "sparse.mm.reduce nn.functional.interpolate.inter-area"),
    Gap("exists only for CUDA", "jiterator_*"),
]


def gap_for(name, dtype):
    """The reason why the entry does not run in this dtype, or None."""
    found = (g for g in GAPS if matches(name, g.entries.split()) and matches(dtype_name(dtype), g.dtypes.split()))
    return next((gap.reason for gap in found), None)
