"""The workloads in their compiled and captured forms, written alike for "vk" and for CUDA."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeVar

import torch
from workloads import WORKLOADS, Step, llama

T = TypeVar("T")


@dataclass(frozen=True)
class Form:
    step: Step
    results: Step  # Runs the same code from a fixed start, so that every form should return the same values.


def captured(function: Callable[[], T], device: str) -> Callable[[], T]:
    """`function`, which has been called before, as a graph."""
    module = torch.get_device_module(device)
    graph = module.CUDAGraph() if device == "cuda" else module.Graph()
    with module.graph(graph, stream=module.current_stream()):  # Autograd remembers the stream of the first call.
        result = function()

    def replay() -> T:
        graph.replay()
        return result

    return replay


class Trainer:
    """Compiles the model and its loss. Captures the whole step, with the optimizer."""

    def __init__(self, name: str, device: str, compiled: bool, small: bool) -> None:
        self.device, self.training = device, WORKLOADS[name](device, small)
        self.initial = [parameter.detach().clone() for parameter in self.training.parameters]
        if compiled:
            self.training.loss_of = torch.compile(self.training.loss_of)

    def form(self, capture: bool) -> Form:
        if capture:
            for group in self.training.optimizer.param_groups:
                group["capturable"] = True
        step = captured(self.training, self.device) if capture else self.training

        def results() -> Sequence[torch.Tensor]:
            for parameter, initial in zip(self.training.parameters, self.initial, strict=True):
                parameter.detach().copy_(initial)
            return step()

        return Form(step, results)


class Decoder:
    """Greedy decoding with a static cache. Compiles the step for one token. Captures that, and the prompt's."""

    FORCED_TOKENS = 3  # Results are checked on given tokens: rounding may change a greedy choice.

    def __init__(self, device: str, compiled: bool, small: bool) -> None:
        from transformers import StaticCache

        self.device, self.compiled = device, compiled
        self.model, self.prompt, self.tokens = llama(device, small)
        length = self.prompt.size(1) + self.tokens
        self.cache = StaticCache(self.model.config, max_cache_len=length)
        self.places = torch.arange(length, device=device)
        self.position = torch.zeros(1, dtype=torch.long, device=device)
        self.token = torch.zeros(1, 1, dtype=torch.long, device=device)
        self.next_token = torch.no_grad()(torch.compile(self._next_token) if compiled else self._next_token)

    def _advance(self, ids: torch.Tensor, positions: torch.Tensor) -> torch.Tensor:
        mask = (self.places <= positions[:, None])[None, None]
        output = self.model(ids, mask, positions[None], self.cache, cache_position=positions, logits_to_keep=1)
        self.token.copy_(output.logits.argmax(-1))
        self.position.copy_(positions[-1:] + 1)
        return output.logits

    def _next_token(self) -> torch.Tensor:
        return self._advance(self.token, self.position)

    @torch.no_grad()
    def read_prompt(self) -> torch.Tensor:
        self.cache.reset()
        return self._advance(self.prompt, self.places[: self.prompt.size(1)])

    def _generate(self) -> Form:
        """The workload itself, which every other form has to beat."""
        forced = torch.cat([self.prompt, self.prompt[:, : self.FORCED_TOKENS]], 1)
        options = {"do_sample": False, "min_new_tokens": self.tokens, "max_new_tokens": self.tokens}

        @torch.no_grad()
        def results() -> list[torch.Tensor]:
            self.read_prompt()  # So that both steps are warm for a capture.
            self.next_token()
            return [self.model(forced).logits[:, -1]]

        return Form(lambda: [self.model.generate(self.prompt, **options)], results)

    def form(self, capture: bool) -> Form:
        if not capture and not self.compiled:
            return self._generate()
        steps = (self.read_prompt, self.next_token)
        read_prompt, next_token = (captured(step, self.device) for step in steps) if capture else steps

        def step() -> list[torch.Tensor]:
            tokens = []
            for index in range(self.tokens):
                next_token() if index else read_prompt()
                tokens.append(self.token.clone())
            return [torch.cat(tokens, 1)]

        def results() -> list[torch.Tensor]:
            logits = read_prompt()
            for token in self.prompt[0, : self.FORCED_TOKENS]:
                self.token.copy_(token)
                logits = next_token()
            return [logits[:, -1]]

        return Form(step, results)


def build(name: str, device: str, compiled: bool, small: bool = False) -> Trainer | Decoder:
    torch.manual_seed(0)
    return Decoder(device, compiled, small) if name == "llama_decode" else Trainer(name, device, compiled, small)
