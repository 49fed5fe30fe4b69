"""Tries every patch on what is installed. That cannot be undone, so it is for `python -m torch_vk` alone."""

import contextlib
import gc
import importlib
import io
import logging
from collections.abc import Iterator

from torch_vk._patches import registry


def try_all() -> Iterator[str]:
    """A line for each patch that does not fit or is skipped, and one for the others."""
    entries = [entry for group in registry.GROUPS for entry in registry.load(group) if entry.wanted]
    logging.disable()  # Of the misfits, which are listed below, and of what the libraries have to say.
    gc.disable()  # Collections would take a third of the time, during the imports and at exit.
    with contextlib.redirect_stderr(io.StringIO()):
        for group in registry.GROUPS:
            registry.install(group)
        for name in dict.fromkeys(name for entry in entries for name in entry.modules):
            with contextlib.suppress(Exception):  # It is not installed, or fails for reasons of its own.
                importlib.import_module(name)
    gc.freeze()
    logging.disable(logging.NOTSET)

    fitting = [entry for entry in entries if entry.applied and not entry.misfit]
    packages = sorted({entry.modules[0].partition(".")[0] for entry in fitting})
    yield f"Patches that fit: {len(fitting)}, to {', '.join(packages) or 'nothing'}"
    if skipped := [entry.name for entry in entries if entry.skipped]:
        yield f"Patches that TORCH_VK_SKIP_PATCHES skips: {', '.join(skipped)}"
    yield from (entry.misfit for entry in entries if entry.misfit)
