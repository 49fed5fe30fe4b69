"""Prints the compilers' statistics for the hot cases that match a pattern, and any fault that is no known gap.

    python -m tests.compilers rdna3,battlemage 'softmax|norm'

A pattern with "tour" in it can match the tour's cases too. Kernel N leaves its source in build/compilers/GPU/N.glsl,
and its disassembly in N.s. TORCH_VK_DISABLE applies.
"""

import argparse
import re
import sys

from tests.compilers.disassembly import find_loops
from tests.compilers.gaps import unknown_faults
from tests.compilers.gpus import GPUS
from tests.compilers.rules import RULES
from tests.compilers.shim import OUTPUT, build_loader, compile_for

# Short names for the statistics of either driver.
COLUMNS = {
    "Subgroup size": "subgroup",
    "VGPRs": "registers",
    "Max live registers": "live",
    "Subgroups per SIMD": "occupancy",
    "LDS size": "shared",
    "Workgroup Memory Size": "shared",
    "Instructions": "instructions",
    "Latency": "latency",
    "Cycles": "cycles",
}


def describe(kernel, macros):
    if not kernel.compiled:
        return "does not compile"
    defined = dict(reversed(re.findall(r"^#define (\w+) (\w+)$", kernel.source, re.MULTILINE)))
    figures = {short: kernel.statistics[name] for name, short in COLUMNS.items() if name in kernel.statistics}
    figures |= {"spills": kernel.spills, "loops": len(find_loops(kernel.assembly))}
    figures |= {"inner loop": len(kernel.inner_loop), "spills there": kernel.spills_in_inner_loop}
    figures |= {"ms": round(kernel.statistics["Seconds"] * 1000)} | {m: defined[m] for m in macros if m in defined}
    return ", ".join(f"{name} {figure}" for name, figure in figures.items())


def report(name, pattern, macros):
    cases = compile_for(name, pattern)
    print(f"\n{name}: {(OUTPUT / name / 'device').read_text()}")
    for case in cases:
        print(case.name)
        for kernel in case.kernels:
            print(f"{kernel.path.name:>5} {kernel.name}: {describe(kernel, macros)}")
    found = [fault for rule in RULES for fault in unknown_faults(rule, cases, name)] if cases else ["No case matches."]
    print(*found, sep="\n")
    return not found


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("gpus", type=lambda names: names.split(","), help=f"some of {','.join(GPUS)}")
    parser.add_argument("pattern", nargs="?", default=".", help="a regular expression, such as 'product.*float16'")
    parser.add_argument("--macros", default="THREADS", help="the template parameters to print, such as TILE_M,TILE_N")
    options = parser.parse_args()
    if unknown := set(options.gpus) - GPUS.keys():
        parser.error(f"{', '.join(unknown)} is not one of {', '.join(GPUS)}")
    build_loader()
    passes = [report(name, options.pattern, options.macros.split(",")) for name in options.gpus]
    sys.exit(0 if all(passes) else 1)


main()
