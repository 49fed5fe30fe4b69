"""Measures device memory in a process that earlier tests have used, whose garbage may be freed at any time."""

import contextlib
import gc

import torch


def settle():
    """Frees whatever nothing holds, and starts the peak afresh. Returns the bytes that are still allocated."""
    gc.collect()
    torch.vk.synchronize()
    torch.vk.empty_cache()
    torch.vk.reset_peak_memory_stats()
    return torch.vk.memory_allocated()


@contextlib.contextmanager
def allocating_less_than(size):
    before = settle()
    yield
    assert torch.vk.max_memory_allocated() - before < size
