"""The plain ways for a patch to change a module."""

import functools
import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any


def wrap(owner: Any, name: str, wrapper: Callable[..., Any]) -> None:
    """Makes calls of `owner.name` go to `wrapper`, with the original function before their arguments."""
    original = getattr(owner, name)

    @functools.wraps(original)
    def wrapped(*args: Any, **kwargs: Any) -> Any:
        return wrapper(original, *args, **kwargs)

    # pickle finds a function by these, and a built-in's lead to where the original is defined.
    is_class = isinstance(owner, type)
    wrapped.__module__ = owner.__module__ if is_class else owner.__name__
    wrapped.__qualname__ = f"{owner.__qualname__}.{name}" if is_class else name
    setattr(owner, name, wrapped)


def wrap_everywhere(module: ModuleType, name: str, wrapper: Callable[..., Any]) -> None:
    original = getattr(module, name)
    wrap(module, name, wrapper)
    rebind(name, original, getattr(module, name))


def stand_in(original: type, construct: Callable[..., Any]) -> type:
    """A class that passes for `original`, an extension type that cannot be changed, but is called as `construct`."""

    class StandIn(type):
        def __call__(cls, *args: Any, **kwargs: Any) -> Any:
            return construct(*args, **kwargs)

        def __instancecheck__(cls, instance: object) -> bool:
            return isinstance(instance, original)

        def __getattr__(cls, name: str) -> Any:
            return getattr(original, name)

    return StandIn(original.__name__, (), {"__module__": original.__module__, "__doc__": original.__doc__})


def rebind(name: str, original: object, replacement: object) -> None:
    """Replaces a global in every module, since those that ran `from ... import name` have their own reference."""
    for module in list(sys.modules.values()):
        if type(module) is ModuleType and vars(module).get(name) is original:
            setattr(module, name, replacement)
