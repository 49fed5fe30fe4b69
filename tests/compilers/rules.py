"""What compiled kernels must be like. Each rule yields a sentence for every fault of a case on a GPU."""

import re

from tests.compilers.disassembly import count

MOST_SECONDS = 2
MOST_SPILLS = 32
# The names of the kernels that multiply. The one that adds up a split product has its name, but no shared memory.
MULTIPLIERS = re.compile(r"matmul(_\w+)?|convolution|winograd|attention(_backward_(query|key))?")


def compiles_in_time(case, gpu):
    yield from case.errors
    for kernel in case.kernels:
        if not kernel.compiled:
            yield f"the driver refuses {kernel.path}.spv"
        elif (seconds := kernel.statistics["Seconds"]) > MOST_SECONDS:
            yield f"{kernel} takes {seconds:.1f} s to compile"


def keeps_to_its_registers(case, gpu):
    for kernel in case.kernels:
        if case.hot and kernel.compiled and (kernel.spills > MOST_SPILLS or kernel.spills_in_inner_loop):
            yield f"{kernel} spills {kernel.spills}, with {kernel.spills_in_inner_loop} accesses in its inner loop"


def is_unrolled_as_asked(case, gpu):
    """Mesa counts a loop's trips only if it compares the counter itself with a constant: not `i * A < B`."""
    for kernel in case.kernels:
        if loops := kernel.loops_not_unrolled:
            yield f"{kernel} keeps {loops} loops that are marked UNROLL; look for '// unroll' in {kernel.path.name}.nir"


def multiplies_with_the_best_instructions(case, gpu):
    if instruction := gpu.instructions.get(case.multiplies):
        kernels = [kernel for kernel in case.kernels if MULTIPLIERS.fullmatch(kernel.name)]
        lacking = [kernel for kernel in kernels if not count(instruction, kernel.inner_loop)]
        if lacking == kernels:
            yield f"no kernel has {instruction} in its inner loop: {', '.join(map(str, kernels))}"
        else:
            yield from (f"{kernel} has no {instruction}" for kernel in lacking if kernel.shared_bytes)


RULES = [compiles_in_time, keeps_to_its_registers, is_unrolled_as_asked, multiplies_with_the_best_instructions]


def faults(rule, cases, gpu):
    return [f"{case.name}: {fault}" for case in cases for fault in rule(case, gpu)]
