"""What the body of a node calls: Inductor's `OpsHandler`, put together from tables of operations."""

from typing import Any

from torch._inductor.ops_handler import DefaultHandler

from torch_vk._inductor.codegen.arithmetic import Operations
from torch_vk._inductor.codegen.memory import Memory
from torch_vk._inductor.codegen.random import Random


class Handler(DefaultHandler):
    """Has the operations on single elements, and `others`: those that only a whole kernel can do."""

    def __init__(self, memory: Memory, others: Operations) -> None:
        parts = (memory.arithmetic, memory.indexer, memory.predicates, memory, Random(memory.indexer))
        self._operations = {name: operation for part in parts for name, operation in part.operations.items()} | others

    def _default(self, name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if name not in self._operations:
            raise NotImplementedError(f'torch.compile cannot generate the operation {name!r} for "vk"')
        return self._operations[name](*args, **kwargs)
