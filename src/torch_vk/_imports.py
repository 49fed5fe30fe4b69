"""Adapts a module once the program imports it. Importing it ourselves costs seconds, and it may not be installed."""

import sys
from collections.abc import Callable, Collection, Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType

Adapter = Callable[[ModuleType], None]

_waiting: dict[str, list[Adapter]] = {}
_for_packages: dict[str, list[Adapter]] = {}
_preparations: dict[str, list[Callable[[], None]]] = {}


def when_imported(name: str, adapt: Adapter) -> None:
    """Calls `adapt` on a module: now if it has been imported, or else before its importer sees it."""
    _listen()
    _waiting.setdefault(name, []).append(adapt)
    spec = getattr(sys.modules.get(name), "__spec__", None)
    if spec is not None and getattr(spec, "_initializing", False):
        _watch(spec)  # It is half run: its own `import torch` has loaded us.
    else:
        _adapt(name)


def before_imported(names: Collection[str], prepare: Callable[[], None]) -> None:
    """Calls `prepare` as the program first looks for each of these modules, or now if it has one."""
    if not sys.modules.keys().isdisjoint(names):
        return prepare()
    _listen()
    for name in names:
        _preparations.setdefault(name, []).append(prepare)


def when_any_imported(package: str, adapt: Adapter) -> None:
    """`when_imported` for every module of a top-level package."""
    _for_packages.setdefault(package, []).append(adapt)
    for name in [name for name in list(sys.modules) if name.partition(".")[0] == package]:
        when_imported(name, adapt)


def find_quietly(name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
    """Looks for a module, without that counting as the program's looking."""
    for finder in sys.meta_path[sys.meta_path.index(_Finder) + 1 :]:
        if hasattr(finder, "find_spec") and (spec := finder.find_spec(name, path, target)):
            return spec
    return None


def _listen() -> None:
    if _Finder not in sys.meta_path:
        sys.meta_path.insert(0, _Finder)


def _adapt(name: str) -> None:
    while (module := sys.modules.get(name)) is not None and _waiting.get(name):
        _waiting[name].pop(0)(module)


def _watch(spec: ModuleSpec) -> None:
    """Python clears a spec's `_initializing` as the import ends. Unlike a loader, that can be watched from halfway."""
    plain = type(spec)

    def set_attribute(self: ModuleSpec, attribute: str, value: object) -> None:
        if attribute == "_initializing" and not value:
            self.__class__ = plain
            _adapt(self.name)
        plain.__setattr__(self, attribute, value)

    spec.__class__ = type(plain.__name__, (plain,), {"__setattr__": set_attribute})


class _Finder:
    @classmethod
    def find_spec(cls, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        for prepare in _preparations.pop(name, ()):
            prepare()
        for adapt in _for_packages.get(name.partition(".")[0], ()):
            if adapt not in _waiting.setdefault(name, []):
                _waiting[name].append(adapt)
        if _waiting.get(name) and (spec := find_quietly(name, path, target)):
            _watch(spec)
            return spec
        return None
