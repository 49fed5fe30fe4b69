import multiprocessing
from multiprocessing.reduction import ForkingPickler
from types import SimpleNamespace

import pytest
import torch

from tests.patches.probes import in_fresh_process


def name_the_device_to_dlpack():
    x = torch.arange(12.0, device="vk").view(3, 4)
    alias = torch.from_dlpack(x[1:, ::2]).neg_()
    assert (alias.device, x[:, 2].tolist()) == (x.device, [2, -6, -10])
    assert torch.from_dlpack(x, copy=True).data_ptr() != x.data_ptr()
    del x
    torch.zeros(12, device="vk")  # It would take the memory, if that had been freed.
    assert alias.tolist() == [[-4, -6], [-8, -10]]


@in_fresh_process(TORCH_VK_DISABLE="sharing")
def share_between_processes():
    """tests/backend/test_sharing.py has a driver that does share."""
    with pytest.raises(RuntimeError, match=r"Send `tensor.cpu\(\)`"):
        ForkingPickler.dumps(torch.nn.Linear(1, 1).vk())


@in_fresh_process(TORCH_VK_DISABLE="sharing")
def share_before_queueing():
    context = multiprocessing.get_context("fork")
    for queue in (context.Queue(), context.JoinableQueue()):
        with pytest.raises(RuntimeError, match="cannot be shared"):
            queue.put([SimpleNamespace(batch=torch.ones(2, device="vk"))])
        queue.put({"step": 1})
        assert queue.get(timeout=60) == {"step": 1}
