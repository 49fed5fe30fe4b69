"""Reads what launch.py and its loader leave in a folder."""

import json
import re
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from scripts.check_kernels import read_kernel
from tests.compilers.disassembly import SCRATCH_ACCESS, count, inner_loop_lines


@dataclass
class Kernel:
    path: Path  # With the suffix .glsl it is the source, with .spv the SPIR-V, and with .s the disassembly.
    name: str
    source: str
    statistics: dict[str, float]  # By the driver's own names.

    def __str__(self):
        return f"{self.name} ({self.path}.glsl)"

    @property
    def compiled(self):
        return self.statistics["Result"] == 0

    @property
    def spills(self):
        """RADV counts registers. ANV counts the instructions that store one, which are at least as many."""
        if "Spills" in self.statistics:
            return self.statistics["Spills"]
        return self.statistics["Spilled VGPRs"] + self.statistics["Spilled SGPRs"]

    @property
    def shared_bytes(self):
        return self.statistics["LDS size" if "LDS size" in self.statistics else "Workgroup Memory Size"]

    def _listing(self, suffix):
        """Its lines. Listings take time, so the whole test makes them only for hot kernels."""
        path = self.path.with_suffix(suffix)
        return path.read_text().splitlines() if path.exists() else []

    @cached_property
    def assembly(self):
        return self._listing(".s")

    @property
    def loops_not_unrolled(self):
        """Those that are still there after optimization, though the source asks to unroll them."""
        return count(r"loop +// unroll", self._listing(".nir"))

    @cached_property
    def inner_loop(self):
        return inner_loop_lines(self.assembly)

    @property
    def spills_in_inner_loop(self):
        return count(SCRATCH_ACCESS, self.inner_loop)

    @property
    def files(self):
        return set(re.findall(r'^#line 1 "(.*\.glsl)"', self.source, re.MULTILINE))


@dataclass
class Case:
    name: str
    hot: bool
    multiplies: str | None  # The dtype of its large products.
    kernels: list[Kernel]
    errors: list[str]


def read_cases(folder):
    sources = {kernel.spirv: kernel.source for kernel in map(read_kernel, folder.glob("cache/**/*.kernel"))}
    kernels = {}
    for record in folder.glob("*.json"):
        name, source = record.with_suffix(".name"), sources.get(record.with_suffix(".spv").read_bytes(), "")
        record.with_suffix(".glsl").write_text(source)
        name = name.read_text() if name.exists() else "a kernel"
        kernels[record.stem] = Kernel(record.with_suffix(""), name, source, json.loads(record.read_text()))
    log = folder / "cases.jsonl"
    cases = map(json.loads, log.read_text().splitlines() if log.exists() else [])
    return [Case(**case | {"kernels": [kernels[number] for number in case["kernels"]]}) for case in cases]
