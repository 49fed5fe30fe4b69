"""The table of patches. An entry is a function that changes one module, and whose docstring is the reason:

    @patch("torch._tensor_str", "_Formatter.__init__")
    def choose_print_formats_on_the_host(module: ModuleType) -> None:
        '''PyTorch chooses a tensor's number format in float64, which not every device has.'''

It runs once the program has imported that module. The targets are what it changes or relies on there. If the module
or a target is gone, or the function raises, the patch no longer fits: its targets are restored, it warns once, and the
import goes on. `wrapping` and `rewriting` raise where a signature or a body is not as the patch expects.

Every module of this package is found by itself, so it must import nothing heavy at its top. Applying a patch must
start no driver: a library asks `choice` when it chooses. A library needs a line in `versions`. Each entry needs a
function of the same name in tests/patches/probes, which shows that it is still needed.
"""

import importlib
import importlib.metadata
import inspect
import logging
import os
import pkgutil
import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial, reduce
from itertools import accumulate, pairwise
from types import ModuleType

import torch

from torch_vk._imports import Adapter, before_imported, find_quietly, when_imported
from torch_vk._patches.versions import LIBRARIES, distribution_of

log = logging.getLogger("torch_vk")

# Folders whose patches `integrations` installs. The rest make the group "pytorch", which every program gets.
OPTIONAL_GROUPS = ("libraries", "cuda")
GROUPS = ("pytorch", *OPTIONAL_GROUPS)  # Each builds on those before it.
# To keep `import torch` quick, these folders are read only as the program comes to a package that they change.
DEFERRED_FOLDERS = {
    "inductor": (
        "torch._dynamo",
        "torch._functorch._aot_autograd.autograd_cache",
        "torch._functorch._aot_autograd.graph_compile",
        "torch._functorch.partitioners",
        "torch._inductor",
    ),
    "libraries": tuple(LIBRARIES),
}
_TOOLS = ("choice", "report", "rewriting")  # Modules that hold no entry.


@dataclass
class Patch:
    name: str
    group: str
    modules: tuple[str, ...]  # Several, where a library is published under several names.
    targets: tuple[str, ...]
    reason: str
    change: Adapter
    wanted: bool  # Whether it is meant for the installed version.
    installed: bool = False
    applied: bool = False
    misfit: str | None = None  # Why it could not be applied,
    misfit_in: str | None = None  # and to which module.

    @property
    def skipped(self) -> bool:
        return bool({self.name, "all"} & set(os.environ.get("TORCH_VK_SKIP_PATCHES", "").split(",")))

    def install(self) -> None:
        if self.wanted and not self.skipped and not self.installed:
            self.installed = True
            for name in self.modules:
                when_imported(name, partial(self._apply, name))
                # A module that has moved would never be imported, so each package on its way is asked for the next.
                for package, child in pairwise(accumulate(name.split("."), "{}.{}".format)):
                    if child not in sys.modules:
                        when_imported(package, partial(self._look_for, child))

    def _look_for(self, child: str, package: ModuleType) -> None:
        if child not in sys.modules and not (hasattr(package, "__path__") and find_quietly(child, package.__path__)):
            self._report(package.__name__, f"there is no {child}")

    def _apply(self, name: str, module: ModuleType) -> None:
        restorers = []
        try:
            restorers = [_remember(module, target) for target in self.targets]
            self.change(module)
            self.applied = True
        except Exception as error:
            for restore in restorers:
                restore()
            self._report(name, f"{type(error).__name__}: {error}")

    def _report(self, module: str, problem: str) -> None:
        if self.misfit is None:
            self.misfit_in = module
            self.misfit = f"The patch {self.name} does not fit this {module} ({problem}). Its reason: {self.reason}"
            log.warning("torch-vk: %s", self.misfit)  # Python's warnings would fail the import under `-W error`.


def _remember(module: ModuleType, target: str) -> Callable[[], None]:
    """Raises if the target is missing. Otherwise returns a function that puts it back."""
    *path, name = target.split(".")
    owner = reduce(getattr, path, module)
    value = getattr(owner, name)
    value = inspect.getattr_static(owner, name, value)

    def restore() -> None:
        if inspect.getattr_static(owner, name, value) is not value:
            setattr(owner, name, value)

    return restore


patches: dict[str, Patch] = {}
installed_groups: set[str] = set()


def patch(module: str | list[str], *targets: str, since: str = "0", before: str = "999") -> Callable[[Adapter], Patch]:
    """Enters a function in the table. `since` and `before` limit it to some releases of the module's package."""
    modules = (module,) if isinstance(module, str) else tuple(module)
    is_limited = (since, before) != ("0", "999")
    wanted = not is_limited or _release(since) <= _installed_release(modules[0]) < _release(before)

    def enter(change: Adapter) -> Patch:
        name, group = change.__name__, _group_of(change.__module__)
        if name in patches:
            raise ValueError(f"There are two patches called {name}")
        reason = " ".join((inspect.getdoc(change) or "").partition("\n\n")[0].split())
        patches[name] = Patch(name, group, modules, targets, reason, change, wanted)
        return patches[name]

    return enter


def load(group: str) -> list[Patch]:
    """A group's entries. Nothing is applied."""
    return [entry for folder in _folders_of(group) for entry in _load_folder(folder)]


def install(group: str) -> None:
    """Applies a group's patches: now to modules that have been imported, and to the others when they are."""
    installed_groups.add(group)
    for folder in _folders_of(group):
        if folder in DEFERRED_FOLDERS:
            before_imported(DEFERRED_FOLDERS[folder], partial(_install_folder, folder))
        else:
            _install_folder(folder)


def _folders_of(group: str) -> list[str]:
    return ["", "inductor"] if group == "pytorch" else [group]


def _install_folder(folder: str) -> None:
    for entry in _load_folder(folder):
        entry.install()


@cache
def _load_folder(folder: str) -> list[Patch]:
    """By the names of their modules, and then as they are written."""
    package = importlib.import_module(f"{__package__}.{folder}".rstrip("."))
    for found in pkgutil.iter_modules(package.__path__, f"{package.__name__}."):
        if (folder or not found.ispkg) and found.name.rpartition(".")[2] not in _TOOLS:
            importlib.import_module(found.name)
    return [entry for entry in patches.values() if _folder_of(entry.change.__module__) == folder]


def _folder_of(module: str) -> str:
    name = module.removeprefix(f"{__package__}.").partition(".")[0]
    return name if name in (*OPTIONAL_GROUPS, *DEFERRED_FOLDERS) else ""


def _group_of(module: str) -> str:
    return folder if (folder := _folder_of(module)) in OPTIONAL_GROUPS else "pytorch"


@cache
def _installed_release(module: str) -> tuple[int, ...]:
    """Without importing it. A package that is not installed counts as the oldest."""
    if (name := distribution_of(module)) == "torch":
        return _release(torch.__version__)
    return _release(next((each.version for each in importlib.metadata.distributions(name=name)), "0"))


def _release(version: str) -> tuple[int, ...]:
    return tuple(map(int, version.split(".")[:2]))
