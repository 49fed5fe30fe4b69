"""transformers' `generate`: compiled decoding with a static cache, and the offloaded cache."""

from collections import deque
from collections.abc import Callable
from types import ModuleType
from typing import Any

import torch

from torch_vk import vk
from torch_vk._patches.registry import patch
from torch_vk._patches.rewriting import take_cuda_branches
from torch_vk._patches.wrapping import require_names, wrap


def _is_offloaded(cache: Any) -> bool:
    return bool(getattr(getattr(cache, "self_attention_cache", cache), "offloading", False))


@patch("transformers.generation.utils", "GenerationMixin._valid_auto_compile_criteria")
def generate_compiles_with_a_static_cache(module: ModuleType) -> None:
    """`generate` compiles and replays its decoding step only on the devices of a fixed list."""

    def can_compile(original: Callable[..., bool], self: Any, model_kwargs: Any, generation_config: Any) -> bool:
        # An offloaded cache has new tensors at each step, and so nothing to replay.
        return not any(map(_is_offloaded, model_kwargs.values())) and original(self, model_kwargs, generation_config)

    take_cuda_branches(module.GenerationMixin._valid_auto_compile_criteria)
    wrap(module.GenerationMixin, "_valid_auto_compile_criteria", can_compile)


@patch("transformers.generation.utils", "DeferredStopCheck.__init__", "DeferredStopCheck.is_supported")
def generate_keeps_a_step_ahead(module: ModuleType) -> None:
    """Except on MPS, `generate` waits for each token before it prepares the next step, and the device idles meanwhile.

    Only a step that is replayed leaves the host time to spare.
    """
    original = module.DeferredStopCheck.is_supported

    def is_supported(device: torch.device, cache: Any, *args: Any, **kwargs: Any) -> Any:
        is_static = isinstance(cache, module.StaticCache) and not _is_offloaded(cache)
        return original(torch.device("mps") if device.type == "vk" and is_static else device, cache, *args, **kwargs)

    def pin_slots(original: Callable[..., None], self: Any, input_ids: torch.Tensor, *args: Any, **kwargs: Any) -> None:
        original(self, input_ids, *args, **kwargs)
        if input_ids.device.type == "vk":  # Where PyTorch also has CUDA, `pin_memory=True` would pin for that.
            self.slots = deque((stop.pin_memory(), tokens.pin_memory(), done) for stop, tokens, done in self.slots)

    require_names(module.DeferredStopCheck.__init__, "slots")
    wrap(module.DeferredStopCheck, "__init__", pin_slots)
    module.DeferredStopCheck.is_supported = staticmethod(is_supported)


@patch("transformers.integrations.sdpa_attention", "use_gqa_in_sdpa")
def attention_shares_heads_under_a_mask(module: ModuleType) -> None:
    """With a mask, as in a padded batch, transformers copies the whole cache for each query head, for CUDA's sake."""

    def shares_heads(
        original: Callable[..., bool], attention_mask: Any, key: torch.Tensor, value: torch.Tensor
    ) -> bool:
        return original(None if key.device.type == "vk" else attention_mask, key, value)

    wrap(module, "use_gqa_in_sdpa", shares_heads)


@patch("transformers.cache_utils", "Cache.update", "Cache.prefetch")
def the_offloaded_cache_takes_vk_streams(module: ModuleType) -> None:
    """The offloaded cache waits on CUDA's stream, and never makes its prefetches wait for the model's work.

    A prefetch could then read a layer before it has been offloaded, or reuse memory that the model has yet to read.
    And a beam search reorders the first layer while it is still on its way for the next token.
    """

    def prefetch(original: Callable[..., None], self: Any, layer_idx: int, *args: Any, **kwargs: Any) -> None:
        if self.prefetch_stream.device.type != "vk":
            return original(self, layer_idx, *args, **kwargs)
        current = vk.current_stream(self.prefetch_stream.device)
        current.wait_stream(self.prefetch_stream)
        self.prefetch_stream.wait_stream(current)
        original(self, layer_idx, *args, **kwargs)
        if layer_idx >= len(self.layers):  # The model's last layer: anything may touch the cache next.
            current.wait_stream(self.prefetch_stream)

    require_names(module.Cache.update, "prefetch")
    take_cuda_branches(module.Cache.update)
    wrap(module.Cache, "prefetch", prefetch)
