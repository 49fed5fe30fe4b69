"""The plain ways for a patch to change a module."""

import functools
import inspect
import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any

_CAN_BE_SUBCLASSED = 1 << 10  # CPython's Py_TPFLAGS_BASETYPE.


def wrap(owner: Any, name: str, wrapper: Callable[..., Any]) -> None:
    """Makes calls of `owner.name` go to `wrapper`, with the original function before their arguments."""
    original = getattr(owner, name)
    _check_signature(original, wrapper)

    @functools.wraps(original)
    def wrapped(*args: Any, **kwargs: Any) -> Any:
        return wrapper(original, *args, **kwargs)

    # pickle finds a function by these, and a built-in's lead to where the original is defined.
    is_class = isinstance(owner, type)
    wrapped.__module__ = owner.__module__ if is_class else owner.__name__
    wrapped.__qualname__ = f"{owner.__qualname__}.{name}" if is_class else name
    setattr(owner, name, wrapped)


def _check_signature(original: Callable[..., Any], wrapper: Callable[..., Any]) -> None:
    """Raises unless the wrapper takes every call that the original does, and means the same by its parameters."""
    code = getattr(wrapper, "__code__", None)
    if code is None or (code.co_argcount == 1 and not code.co_kwonlyargcount and code.co_flags & inspect.CO_VARARGS):
        return  # It names no parameter.
    if not inspect.isfunction(function := inspect.unwrap(original)):
        return  # A built-in does not tell its parameters.
    theirs, ours = inspect.getfullargspec(function), inspect.getfullargspec(wrapper)
    names, required = ours.args[1:], len(ours.args) - 1 - len(ours.defaults or ())
    takes_every_call = (ours.varargs or len(names) >= len(theirs.args)) and (
        ours.varkw or set(theirs.kwonlyargs) <= {*names, *ours.kwonlyargs}
    )
    # A required parameter may have a name of the wrapper's own, but not that of another parameter.
    same_meanings = all(
        name == their_name or (position < required and name not in theirs.args)
        for position, (name, their_name) in enumerate(zip(names, theirs.args, strict=False))
    )
    # One that defaults to None may be there for another function that the same wrapper serves.
    defaults = [inspect.Parameter.empty] * required + list(ours.defaults or ())
    passes_too_much = not theirs.varargs and any(default is not None for default in defaults[len(theirs.args) :])
    if passes_too_much or not (takes_every_call and same_meanings):
        raise TypeError(f"{function.__qualname__} now takes ({', '.join(theirs.args + theirs.kwonlyargs)})")


def wrap_everywhere(module: ModuleType, name: str, wrapper: Callable[..., Any]) -> None:
    """`wrap`, also for the modules that have imported the function by name."""
    original = getattr(module, name)
    wrap(module, name, wrapper)
    rebind(name, original, getattr(module, name))


def wrap_property(owner: type, name: str, wrapper: Callable[..., Any]) -> None:
    """Makes reading a property go to `wrapper`, with the original getter and the instance."""
    original = getattr(owner, name)
    setattr(owner, name, property(functools.partial(wrapper, original.fget), original.fset, doc=original.__doc__))


def require_names(function: Callable[..., Any], *names: str) -> None:
    """For a patch that relies on a function's body: raises unless that still uses these globals or attributes."""
    if missing := set(names) - set(inspect.unwrap(function).__code__.co_names):
        raise LookupError(f"{function.__qualname__} no longer uses {', '.join(sorted(missing))}")


def stand_in(original: type, construct: Callable[..., Any]) -> type:
    """A class that passes for `original`, an extension type that cannot be changed, but is called as `construct`."""

    class StandIn(type(original)):  # type: ignore[misc]
        def __call__(cls, *args: Any, **kwargs: Any) -> Any:
            return construct(*args, **kwargs) if cls is replacement else super().__call__(*args, **kwargs)

        def __instancecheck__(cls, instance: object) -> bool:
            return isinstance(instance, original) if cls is replacement else type.__instancecheck__(cls, instance)

        def __subclasscheck__(cls, kind: type) -> bool:
            return issubclass(kind, original) if cls is replacement else type.__subclasscheck__(cls, kind)

        def __getattr__(cls, name: str) -> Any:
            return getattr(original, name)

    bases = (original,) if original.__flags__ & _CAN_BE_SUBCLASSED else ()
    replacement: type = StandIn(
        original.__name__, bases, {"__module__": original.__module__, "__doc__": original.__doc__}
    )
    return replacement


def rebind(name: str, original: object, replacement: object) -> None:
    """Replaces a global in every module, since those that ran `from ... import name` have their own reference."""
    for module in list(sys.modules.values()):
        if type(module) is ModuleType and vars(module).get(name) is original:
            setattr(module, name, replacement)
