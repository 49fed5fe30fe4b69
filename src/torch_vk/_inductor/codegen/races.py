"""Whether two groups of nodes would race if they were one kernel, whose threads run in any order."""

from collections.abc import Iterator

from torch._inductor.dependencies import MemoryDep
from torch._inductor.scheduler import BaseSchedulerNode


def _accesses(group: BaseSchedulerNode) -> Iterator[MemoryDep]:
    for node in group.get_nodes():
        yield from (access for access in node.read_writes.reads_and_writes() if isinstance(access, MemoryDep))


def _is_same_element(access: MemoryDep, write: MemoryDep) -> bool:
    """Whether each position touches only what it writes itself."""
    if write.is_indirect():
        return False
    pairs = ((access, write), (access.normalize(), write.normalize()))
    return any(ours.index == theirs.index and ours.size[: len(theirs.size)] == theirs.size for ours, theirs in pairs)


def overwrites(writer: BaseSchedulerNode, other: BaseSchedulerNode) -> bool:
    """Whether `writer` changes in place what `other` touches from other positions.

    Inductor asks the same, but misses a buffer that was changed before, as that then has another name.
    """
    original = writer.scheduler.mutation_real_name
    return any(
        original.get(access.name, access.name) == original[write.name] and not _is_same_element(access, write)
        for write in writer.read_writes.writes
        if write.name in original and isinstance(write, MemoryDep)
        for access in _accesses(other)
    )
