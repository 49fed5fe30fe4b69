"""The table of patches. An entry is a function that changes one module, and whose docstring is the reason:

    @patch("torch._tensor_str", "_Formatter.__init__")
    def choose_print_formats_on_the_host(module: ModuleType) -> None:
        '''PyTorch chooses a tensor's number format in float64, which not every device has.'''

It runs once the program has imported that module. A patch that no longer fits warns once, and the import goes on.
tests/patches has a test for each entry that shows it is still needed.
"""

import inspect
import logging
import os
from collections.abc import Callable
from dataclasses import dataclass
from operator import attrgetter
from types import ModuleType

from torch_vk._imports import Adapter, when_imported

log = logging.getLogger("torch_vk")


@dataclass
class Patch:
    name: str
    module: str
    targets: tuple[str, ...]  # What it changes in the module, as dotted names. None is changed unless all exist.
    reason: str
    change: Adapter
    applied: bool = False
    misfit: str | None = None  # Why it could not be applied.

    def apply(self, module: ModuleType) -> None:
        try:
            for target in self.targets:
                attrgetter(target)(module)
            self.change(module)
            self.applied = True
        except Exception as error:
            self.misfit = f"{type(error).__name__}: {error}"
            # Not a warning of Python's, which `-W error` would turn into a failed import.
            log.warning("torch-vk's patch %s does not fit this %s (%s). %s", self.name, self.module, error, self.reason)


patches: dict[str, Patch] = {}


def patch(module: str, *targets: str) -> Callable[[Adapter], Patch]:
    """Enters a function in the table, and applies it as soon as `module` has been imported."""

    def enter(change: Adapter) -> Patch:
        reason = " ".join((inspect.getdoc(change) or "").partition("\n\n")[0].split())
        entry = patches[change.__name__] = Patch(change.__name__, module, targets, reason, change)
        if not {entry.name, "all"} & set(os.environ.get("TORCH_VK_SKIP_PATCHES", "").split(",")):
            when_imported(module, entry.apply)
        return entry

    return enter
