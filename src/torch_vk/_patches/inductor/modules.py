"""How long the Python module of a compiled graph lives, and with it the graph's kernels."""

import sys
from types import ModuleType
from typing import Any

from torch_vk._patches.registry import patch


@patch("torch._inductor.codecache", "PyCodeCache.load_by_key_path", "PyCodeCache.modules", "PyCodeCache.linemaps")
def let_compiled_modules_go(module: ModuleType) -> None:
    """Inductor keeps every module that it loads until the process ends. Ours then live as long as their graphs."""
    cache = module.PyCodeCache
    load = cache.load_by_key_path.__func__

    def load_by_key_path(cls: type, *args: Any, **kwargs: Any) -> ModuleType:
        loaded: ModuleType = load(cls, *args, **kwargs)
        if hasattr(loaded, "vk_kernels"):
            cache.modules[:] = [other for other in cache.modules if other is not loaded]
            cache.linemaps.pop(loaded.__file__, None)
            sys.modules.pop(loaded.__name__, None)
        return loaded

    cache.load_by_key_path = classmethod(load_by_key_path)
