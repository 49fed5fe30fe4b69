"""The rules that kernels still break. The test fails for any other fault, and for a gap that has closed."""

import re
from dataclasses import dataclass

from tests.compilers.gpus import GPUS
from tests.compilers.rules import faults


@dataclass(frozen=True)
class Gap:
    reason: str
    fault: str  # A regular expression for the start of its sentence, which opens with the case's name.
    gpus: tuple[str, ...] = tuple(GPUS)

    def covers(self, fault, name):
        return name in self.gpus and re.match(self.fault, fault)


GAPS = [
    Gap(
        "Mesa unrolls no loop that holds another. This one adds up the threads' sums, once, after the inner loop.",
        r".*(vectors?|one row|four rows|eigenvalues)\b.*: matmul\w* \S+ keeps 1 loops",
    ),
    Gap(
        "RDNA3's driver has no bfloat16 matrices, and only products and convolutions rescale to float16 ones.",
        r"attention \d+ bfloat16: no kernel has v_wmma",
        ("rdna3", "rdna3.5"),
    ),
]


def unknown_faults(rule, cases, name):
    return [fault for fault in faults(rule, cases, GPUS[name]) if not any(gap.covers(fault, name) for gap in GAPS)]
