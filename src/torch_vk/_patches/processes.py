"""Child processes."""

from types import ModuleType

from torch_vk import _exit
from torch_vk._patches.registry import patch


@patch("multiprocessing.util", "register_after_fork", "Finalize")
def finish_in_forked_children(module: ModuleType) -> None:
    """A forked child of `multiprocessing` runs no exit handlers, so it would end without reporting a kernel's error."""
    module.register_after_fork(_exit, lambda _: module.Finalize(None, _exit.finish, exitpriority=0))
