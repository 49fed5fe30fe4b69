"""Forces the tilings that a kernel could be given. That holds for one thread, so autograd is kept on it."""

import contextlib

import torch


@contextlib.contextmanager
def candidate(index):
    """Every launch takes its candidate of this number, counting round. Yields a list that gets their largest count."""
    counts = []
    torch.ops.torch_vk.force_candidate(index)
    try:
        with torch.autograd.set_multithreading_enabled(False):
            yield counts
    finally:
        counts.append(torch.ops.torch_vk.force_candidate(None))


def each_candidate(launch):
    """The results of `launch` with each of the candidates in turn."""
    results, counts = [], [1]
    while len(results) < counts[0]:
        with candidate(len(results)) as counts:
            results.append(launch())
    return results
