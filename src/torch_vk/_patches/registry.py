"""The table of patches. An entry is a function that changes one module, and whose docstring is the reason:

    @patch("torch._tensor_str", "_Formatter.__init__")
    def choose_print_formats_on_the_host(module: ModuleType) -> None:
        '''PyTorch chooses a tensor's number format in float64, which not every device has.'''

It runs once the program has imported that module. A patch that no longer fits warns once, and the import goes on.

Every module of this package is found by itself, so it must import nothing heavy at its top. Each entry needs a
function of the same name in tests/patches/probes, which shows that it is still needed.
"""

import importlib
import inspect
import logging
import os
import pkgutil
from collections.abc import Callable
from dataclasses import dataclass
from operator import attrgetter
from pathlib import Path
from types import ModuleType

import torch

from torch_vk._imports import Adapter, when_imported

log = logging.getLogger("torch_vk")

# Folders whose patches a program asks for. The rest make the group "pytorch", which every program gets.
OPTIONAL_GROUPS = ("libraries", "cuda")


@dataclass
class Patch:
    name: str
    group: str
    module: str
    targets: tuple[str, ...]  # What it changes or relies on in the module, as dotted names. All must exist.
    reason: str
    change: Adapter
    wanted: bool  # Whether it is meant for this version of PyTorch.
    installed: bool = False
    applied: bool = False
    misfit: str | None = None  # Why it could not be applied.

    @property
    def skipped(self) -> bool:
        return bool({self.name, "all"} & set(os.environ.get("TORCH_VK_SKIP_PATCHES", "").split(",")))

    def install(self) -> None:
        if self.wanted and not self.skipped and not self.installed:
            self.installed = True
            when_imported(self.module, self._apply)

    def _apply(self, module: ModuleType) -> None:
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


def patch(module: str, *targets: str, since: str = "0", before: str = "999") -> Callable[[Adapter], Patch]:
    """Enters a function in the table. `since` and `before` limit it to some releases of PyTorch, such as "2.13"."""
    wanted = _release(since) <= _release(torch.__version__) < _release(before)

    def enter(change: Adapter) -> Patch:
        name, group = change.__name__, _group_of(change.__module__)
        if name in patches:
            raise ValueError(f"There are two patches called {name}")
        reason = " ".join((inspect.getdoc(change) or "").partition("\n\n")[0].split())
        patches[name] = Patch(name, group, module, targets, reason, change, wanted)
        return patches[name]

    return enter


def load(group: str) -> list[Patch]:
    """A group's entries, by the names of their modules and then as they are written. Nothing is applied."""
    for found in pkgutil.walk_packages([str(Path(__file__).parent)], f"{__package__}."):
        if _group_of(found.name) == group:
            importlib.import_module(found.name)
    return [entry for entry in patches.values() if entry.group == group]


def install(group: str) -> None:
    """Applies a group's patches: now to modules that have been imported, and to the others when they are."""
    for entry in load(group):
        entry.install()


def _group_of(module: str) -> str:
    folder = module.removeprefix(f"{__package__}.").partition(".")[0]
    return folder if folder in OPTIONAL_GROUPS else "pytorch"


def _release(version: str) -> tuple[int, ...]:
    return tuple(map(int, version.split(".")[:2]))
