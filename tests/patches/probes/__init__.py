"""For each patch, a function of the same name, in a module by topic. It passes with the patch, and raises without.

A probe takes no arguments and cleans up after itself. Without its patch it runs in a process of its own, where every
other patch of its group is applied. A probe that this machine cannot run calls `pytest.skip`.
"""

import importlib
import inspect
import pkgutil


def in_fresh_process(**environment):
    """For a probe that needs a process which has not used the device, or these environment variables."""

    def mark(probe):
        probe.environment = environment
        return probe

    return mark


def find():
    """Every public function that a module here defines, by its name."""
    modules = [importlib.import_module(found.name) for found in pkgutil.iter_modules(__path__, f"{__name__}.")]
    return {
        name: function
        for module in modules
        for name, function in inspect.getmembers(module, inspect.isfunction)
        if function.__module__ == module.__name__ and not name.startswith("_")
    }
