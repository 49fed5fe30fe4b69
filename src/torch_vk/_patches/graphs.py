"""Graphs: what shows a capture the Python state that it would freeze (vk/_host_state.py), and what frees captures."""

import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any, cast

import torch
from torch._compile import _disable_dynamo

from torch_vk._patches.registry import patch
from torch_vk._patches.wrapping import wrap
from torch_vk.vk import _host_state
from torch_vk.vk._host_state import HostState, open_captures


@patch("torch.optim.optimizer", "Optimizer._patch_step_function")
def list_optimizers_for_captures(module: ModuleType) -> None:
    """A capture may change an optimizer's rate before its step, and PyTorch has no list of optimizers to compare."""

    def enlist(prepare: Callable[..., None], optimizer: torch.optim.Optimizer) -> None:
        prepare(optimizer)
        if not torch.compiler.is_compiling():
            _host_state.live_optimizers[id(optimizer)] = optimizer

    wrap(module.Optimizer, "_patch_step_function", enlist)  # Construction and unpickling both call it.


@_disable_dynamo
def _refuse_if_capturing(scheduler: Any) -> None:
    rates = [group["lr"] for group in scheduler.optimizer.param_groups]
    on_device = all(isinstance(rate, torch.Tensor) and not rate.is_cpu for rate in rates)
    # That one multiplies the rate by a constant, which a graph can do.
    can_replay = on_device and type(scheduler) is torch.optim.lr_scheduler.ExponentialLR
    if not can_replay and (state := _host_state.current()):
        state.refuse(
            f"{type(scheduler).__name__} counts its steps on the host, which a graph cannot replay. Call its step() "
            "between replays, with a learning rate that is a tensor on the device."
        )


@patch("torch.optim.lr_scheduler", "LRScheduler.step")
def refuse_schedulers_in_captures(module: ModuleType) -> None:
    """A scheduler that steps in a capture would set the same learning rate in every replay."""

    def step_unless_capturing(step: Callable[..., Any], scheduler: object, *args: Any, **kwargs: Any) -> Any:
        if open_captures:
            _refuse_if_capturing(scheduler)
        return step(scheduler, *args, **kwargs)

    for kind in vars(module).values():
        if isinstance(kind, type) and issubclass(kind, module.LRScheduler) and "step" in vars(kind):
            wrap(kind, "step", step_unless_capturing)


@patch("torch._dynamo.convert_frame", "_in_hop_compile", since="2.16")
def compile_within_captures(module: ModuleType) -> None:
    """Dynamo refuses to compile during a capture, which suits CUDA. Here a first capture makes optimizers recompile."""
    wrap(module, "_in_hop_compile", lambda original: original() or bool(open_captures))


@patch("torch.accelerator.graphs", "Graph.capture_begin", "Graph.capture_end", "Graph.replay", since="2.12")
def check_accelerator_graphs(module: ModuleType) -> None:
    """`torch.accelerator.Graph` calls the library directly, which cannot see an optimizer's settings."""

    def state_of(graph: Any) -> HostState:
        if not hasattr(graph, "_vk_host_state"):
            graph._vk_host_state = HostState()
        return cast(HostState, graph._vk_host_state)

    def capture_begin(begin: Callable[..., None], graph: Any) -> None:
        begin(graph)
        if torch.vk.is_current_stream_capturing():  # type: ignore[attr-defined]
            state_of(graph).begin()

    def capture_end(end: Callable[..., None], graph: Any) -> None:
        state_of(graph).end(lambda: end(graph), graph.reset)

    def replay(run: Callable[..., None], graph: Any) -> None:
        state_of(graph).replay(lambda: run(graph))

    def reset(drop: Callable[..., None], graph: Any) -> None:
        drop(graph)
        state_of(graph).reset()

    for method in (capture_begin, capture_end, replay, reset):
        wrap(module.Graph, method.__name__, method)


@patch("torch._dynamo", "reset")
def free_captures_on_compiler_reset(module: ModuleType) -> None:
    """Compiled code outlives `torch.compiler.reset()` in Inductor's cache, and only CUDA's graphs are told to go."""

    def reset(reset_compiler: Callable[[], None]) -> None:
        reset_compiler()
        if replay := sys.modules.get("torch_vk._inductor.replay"):
            replay.reset()

    wrap(module, "reset", reset)
