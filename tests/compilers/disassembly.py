"""Finds the loops in what Mesa's AMD and Intel compilers print, and the accesses to spilled registers in them."""

import re

LABEL = re.compile(r"(BB\d+|LABEL\d+):")
JUMP = re.compile(r"\bs_c?branch\w* (BB\d+)|\bwhile\(\d+\) +JIP: +(LABEL\d+)")
MULTIPLICATION = re.compile(r"v_(dual_|pk_)?(wmma|dot|fma|mad|mac)|\b(dpas|dp4a|mad)\b")
# Spilled registers live in scratch memory, and so do arrays that are indexed by a variable. Kernels use no descriptors,
# so on Intel's GPUs every message that names a surface or the stateless 32-bit model is for scratch memory.
SCRATCH_ACCESS = re.compile(r"\bscratch_(load|store)|\bss \)|MsgDesc: \((?![^)]*(A64|fence))[^)]*\b25[35],")


def find_loops(lines):
    """The lines of each loop, as a range: from a label to the last jump back to it."""
    labels, ends = {}, {}
    for number, line in enumerate(lines):
        if label := LABEL.match(line):
            labels[label[1]] = number
        elif (jump := JUMP.search(line)) and (target := jump[1] or jump[2]) in labels:
            ends[labels[target]] = number
    return [range(start, end + 1) for start, end in ends.items()]


def inner_loop_lines(lines):
    """The lines of every loop that holds no other, and of the one that itself holds the most multiplications.

    The latter is a product's loop over tiles, which may hold short loops for the edges of its operands.
    """
    loops = find_loops(lines)

    def nested(loop):
        return [other for other in loops if other != loop and other.start in loop and other[-1] in loop]

    def multiplications(loop):
        return sum(bool(MULTIPLICATION.search(lines[number])) for number in set(loop).difference(*nested(loop)))

    inner = [loop for loop in loops if not nested(loop)] + sorted(loops, key=multiplications)[-1:]
    return [lines[number] for number in sorted(set().union(*inner))]


def count(pattern, lines):
    return sum(bool(re.search(pattern, line)) for line in lines)
