"""Adapts a module once the program imports it. Importing it ourselves costs seconds, and it may not be installed."""

import sys
from collections.abc import Callable, Sequence
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from types import ModuleType

Adapter = Callable[[ModuleType], None]

_waiting: dict[str, list[Adapter]] = {}


def when_imported(name: str, adapt: Adapter) -> None:
    """Calls `adapt` on a module: now if it has been imported, or else before its importer sees it."""
    if name in sys.modules:
        adapt(sys.modules[name])
        return
    if _finder not in sys.meta_path:
        sys.meta_path.insert(0, _finder)
    _waiting.setdefault(name, []).append(adapt)


class _AdaptingLoader(Loader):
    def __init__(self, spec: ModuleSpec, loader: Loader) -> None:
        self._spec, self._loader = spec, loader

    def __getattr__(self, name: str) -> object:
        return getattr(self._loader, name)

    def create_module(self, spec: ModuleSpec) -> ModuleType | None:
        return self._loader.create_module(spec)

    def exec_module(self, module: ModuleType) -> None:
        module.__loader__ = self._spec.loader = self._loader
        self._loader.exec_module(module)
        for adapt in _waiting.pop(self._spec.name, ()):
            adapt(sys.modules[self._spec.name])


class _Finder(MetaPathFinder):
    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        if name not in _waiting:
            return None
        later = sys.meta_path[sys.meta_path.index(self) + 1 :]
        spec = next(filter(None, (finder.find_spec(name, path, target) for finder in later)), None)
        if spec is not None and spec.loader is not None:
            spec.loader = _AdaptingLoader(spec, spec.loader)
        return spec


_finder = _Finder()
