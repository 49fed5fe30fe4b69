import contextlib

import torch
from torch.utils._pytree import tree_leaves


@contextlib.contextmanager
def watching(kind, when=lambda module: True):
    """Yields a set, which gets the device type and the dtype of each floating result of any module of this class."""
    seen = set()

    def note(module, inputs, outputs):
        if isinstance(module, kind) and when(module):
            tensors = [leaf for leaf in tree_leaves(outputs) if torch.is_tensor(leaf) and leaf.is_floating_point()]
            seen.update((tensor.device.type, tensor.dtype) for tensor in tensors)

    with torch.nn.modules.module.register_module_forward_hook(note):
        yield seen
