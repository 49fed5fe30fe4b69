"""A driver that fails, is too old, or is of another kind. faulty_loader.cpp stands in front of the real one.

tests/runtime/faults_test.cpp fails each call of the runtime in turn. These tests follow failures up into Python.
"""

import ctypes
import functools
import os

import pytest
import torch

import torch_vk  # noqa: F401
from tests.backend.loaders import build_loader, call_with_loader

OUT_OF_HOST_MEMORY, OUT_OF_DEVICE_MEMORY, DEVICE_LOST = -1, -2, -4
FOREVER = 2**31 - 1
MIB = 1 << 20


@pytest.fixture(scope="module")
def with_faulty_loader(tmp_path_factory):
    return functools.partial(call_with_loader, build_loader("faulty_loader", tmp_path_factory.mktemp("loader")))


def program():
    """Autograd's thread, two streams, events, pinned memory and a graph. It returns 14."""
    x = torch.ones(4).pin_memory().vk(non_blocking=True).requires_grad_()
    side, (start, end) = torch.vk.Stream(), (torch.vk.Event(enable_timing=True) for _ in range(2))
    start.record()
    side.wait_stream(torch.vk.current_stream())
    with torch.vk.stream(side):
        y = x * x
    torch.vk.current_stream().wait_stream(side)
    y.backward(torch.ones(4).vk() * 3)
    graph = torch.vk.Graph()
    with torch.vk.graph(graph):
        z = x.grad + x.grad
    graph.replay()
    end.record()
    end.synchronize()
    start.elapsed_time(end)
    return z[0].item() + 2


def count_calls(loader):
    """Those that start the drivers, and all."""
    assert torch.vk.is_available()
    starting = loader.calls_made()
    assert program() == 14
    return starting, loader.calls_made()


def survive(loader, first, count, result):
    loader.fail_calls(first, count, result)
    try:
        assert program() == 14
        message = None
    except RuntimeError as error:
        message = str(error)
    loader.failed_function.restype = ctypes.c_char_p
    failed = loader.failed_function()
    loader.fail_calls(0, 0, 0)
    assert failed or not message, message

    if not torch.vk.is_available():
        assert "no Vulkan driver could be started" in message
    elif message and "was lost" in message:
        assert result == DEVICE_LOST or failed == b"vkEndCommandBuffer", message
        for use in (program, torch.vk.synchronize, lambda: torch.ones(1, device="vk").item()):
            with pytest.raises(RuntimeError, match=r"was lost.*Restart the process"):
                use()
    else:
        assert not message or "Vulkan driver" in message or "out of" in message, message
        assert result != DEVICE_LOST or not failed or "could not open" in message
        assert program() == 14
    torch.ops.torch_vk.finish()
    assert torch.ones(2).sum() == 2


@pytest.mark.parametrize(
    ("count", "result"),
    [(1, DEVICE_LOST), (1, OUT_OF_HOST_MEMORY), (FOREVER, OUT_OF_DEVICE_MEMORY)],
    ids=["lost", "refused once", "refused from then on"],
)
def test_a_failed_call_raises_and_only_a_loss_is_final(with_faulty_loader, count, result, request):
    starting, calls = with_faulty_loader(count_calls)
    if request.config.getoption("--full"):
        chosen = range(calls)
    else:
        chosen = [starting * -result // 5, *range(starting - result, calls, calls // 6)]
    for first in chosen:
        with_faulty_loader(survive, first, count, result)


def use_an_old_driver(loader):
    loader.pose_as_vulkan_1(1)
    assert not torch.vk.is_available()
    torch.ones(2, requires_grad=True).sum().backward()
    with pytest.raises(RuntimeError, match=r"lacks Vulkan 1\.2\. Install a newer driver"):
        torch.ones(2, device="vk")


def test_too_old_a_driver_is_not_used_and_says_so(with_faulty_loader):
    with_faulty_loader(use_an_old_driver)


def use_a_portability_driver(loader):
    loader.pose_as_portability_driver()
    return program()


def test_a_driver_of_the_portability_subset_is_found_and_used(with_faulty_loader):
    assert with_faulty_loader(use_a_portability_driver) == 14


def allocate_within_a_budget(loader):
    def allocate(mebibytes):
        return torch.empty(mebibytes * MIB, dtype=torch.uint8, device="vk")

    allocate(64)
    loader.pose_with_budget(100)
    if torch.vk.mem_get_info()[0] != 100 * MIB:
        return False
    with pytest.raises(torch.OutOfMemoryError, match=r"allocate 101\.00 MiB.*driver has 100 MiB free"):
        allocate(101)
    assert torch.vk.memory_reserved() == 0
    assert allocate(99)[-2:].fill_(1).tolist() == [1, 1]
    return True


def test_the_allocator_keeps_to_the_drivers_budget(with_faulty_loader):
    if not with_faulty_loader(allocate_within_a_budget):
        pytest.skip("the driver reports no budget")


def run_out_of_memory_outside_the_tensors(loader):
    x = torch.ones(4, device="vk")
    assert (x + x).tolist() == [2] * 4
    loader.fail_calls(0, FOREVER, OUT_OF_DEVICE_MEMORY)
    for use in (lambda: x.sin().tolist(), torch.empty(8 * MIB).pin_memory):
        with pytest.raises(torch.OutOfMemoryError, match="out of"):
            use()
    loader.fail_calls(0, 0, 0)
    assert (x + x).tolist() == [2] * 4


def test_a_driver_without_memory_for_a_kernel_or_for_pinning_raises_out_of_memory(with_faulty_loader):
    with_faulty_loader(run_out_of_memory_outside_the_tensors)


def multiply_on_a_slow_device(_):
    os.environ["TORCH_VK_DISABLE"] = "long_submissions"
    a, b = torch.randint(4, (2, 1200, 1200)).float()
    ours = a.vk(), b.vk()
    torch.vk.synchronize()
    before = torch.vk.stats()["submits"]
    product = torch.mm(*ours)
    torch.vk.synchronize()
    assert torch.vk.stats()["submits"] - before > 1
    assert torch.equal(product.cpu(), a @ b)


def test_a_product_that_would_outlast_the_drivers_patience_is_split(with_faulty_loader):
    with_faulty_loader(multiply_on_a_slow_device)
