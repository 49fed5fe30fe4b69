"""Guards each optimizer's step, so that it is skipped while a kernel's error is pending."""

import functools
import inspect
from collections.abc import Callable
from types import ModuleType
from typing import Any

import torch
from torch._compile import _disable_dynamo
from torch.optim import Optimizer

from torch_vk._patches.registry import patch
from torch_vk._steps import Step
from torch_vk.vk._utils import native

Call = Callable[..., Any]


def _wants_traced_guard() -> bool:
    """In a traced step the guard is a break in the graph, so it is left out where the program forbids those."""
    from torch._dynamo.symbolic_convert import InstructionTranslator

    tracer = InstructionTranslator.current_tx()
    return bool(native.is_initialized()) and not (tracer.one_graph or tracer.error_on_graph_break)


vars(_wants_traced_guard)["_dynamo_marked_constant"] = True  # `assume_constant_result`, without importing Dynamo.

# Dynamo must not trace the guard, but may compile the step and the closure within it.
_untraced = functools.partial(_disable_dynamo, recursive=False)
_begin = _disable_dynamo(lambda optimizer: Step(optimizer))
_end = _disable_dynamo(lambda steps: steps and steps.pop().end())


@_untraced
def _outside_guard(closure: Call, optimizer: Optimizer, steps: list[Step], /, *args: Any, **kwargs: Any) -> Any:
    _end(steps)
    loss = closure(*args, **kwargs)
    steps.append(_begin(optimizer))
    return loss


@_untraced
def _under_guard(step: Call, closure_is_first: bool, optimizer: Optimizer, /, *args: Any, **kwargs: Any) -> Any:
    steps = [_begin(optimizer)]
    try:
        if callable(closure := kwargs.get("closure")):
            kwargs["closure"] = functools.partial(_outside_guard, closure, optimizer, steps)
        elif closure_is_first and args and callable(args[0]):
            args = (functools.partial(_outside_guard, args[0], optimizer, steps), *args[1:])
        return step(optimizer, *args, **kwargs)
    finally:
        _end(steps)


def _guarded(step: Call) -> Call:
    closure_is_first = list(inspect.signature(step).parameters)[1:2] == ["closure"]

    @functools.wraps(step)
    def guarded_step(*args: Any, **kwargs: Any) -> Any:
        wanted = _wants_traced_guard() if torch.compiler.is_compiling() else native.is_initialized()
        return _under_guard(step, closure_is_first, *args, **kwargs) if wanted else step(*args, **kwargs)

    return guarded_step


def _subclasses(base: type[Optimizer]) -> set[type[Optimizer]]:
    return {base}.union(*map(_subclasses, base.__subclasses__()))


@patch("torch.optim.optimizer", "Optimizer.profile_hook_step")
def skip_steps_after_errors(module: ModuleType) -> None:
    """A kernel's error arrives late, so the step that follows it would reach the weights first.

    PyTorch's hooks cannot serve: none runs when a step raises.
    """
    add_hooks = module.Optimizer.profile_hook_step
    module.Optimizer.profile_hook_step = staticmethod(lambda step: add_hooks(_guarded(step)))
    for kind in _subclasses(module.Optimizer):  # Those that the program has used before it imported torch-vk.
        if getattr(vars(kind).get("step"), "hooked", False):
            kind.step = _guarded(kind.step)  # type: ignore[method-assign]
