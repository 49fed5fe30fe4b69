import random

import pytest
import torch

from tests.support.memory import settle

MIB = 1 << 20


def allocate(size):
    return torch.empty(size, dtype=torch.uint8, device="vk")


@pytest.fixture(autouse=True)
def settled():
    allocate(1)
    settle()


def test_allocated_memory_follows_tensors_and_its_peak_stays():
    before = torch.vk.memory_allocated()
    x = allocate(3 * MIB)
    assert torch.vk.memory_allocated() == torch.accelerator.memory_allocated() == before + 3 * MIB
    del x
    assert (torch.vk.memory_allocated(), torch.vk.max_memory_allocated()) == (before, before + 3 * MIB)
    torch.vk.reset_peak_memory_stats()
    assert torch.vk.max_memory_allocated() == before


def test_freed_memory_stays_reserved_until_the_cache_is_emptied():
    before = torch.vk.memory_reserved()
    for _ in range(3):
        allocate(64 * MIB)
    assert torch.vk.memory_reserved() == before + 64 * MIB
    torch.vk.empty_cache()
    assert (torch.vk.memory_reserved(), torch.vk.max_memory_reserved()) == (before, before + 64 * MIB)


def test_running_totals_have_cudas_names():
    torch.vk.reset_accumulated_memory_stats()
    allocate(64 * MIB)
    stats = torch.vk.memory_stats()
    assert (stats["allocation.all.allocated"], stats["num_device_alloc"]) == (1, 1)
    assert stats["allocated_bytes.all.freed"] == stats["reserved_bytes.all.allocated"] == 64 * MIB


def test_free_memory_is_part_of_the_total():
    free, total = torch.vk.mem_get_info()
    assert 0 < free <= total == torch.vk.get_device_properties().total_memory


def test_the_memory_fraction_is_a_limit_that_the_program_survives():
    limit = torch.vk.memory_reserved() + 100 * MIB
    torch.vk.set_per_process_memory_fraction(limit / torch.vk.get_device_properties().total_memory)
    try:
        kept = allocate(64 * MIB)
        with pytest.raises(torch.OutOfMemoryError, match=r"Tried to allocate 80\.00 MiB.* allowed"):
            allocate(80 * MIB)
        del kept
        assert allocate(80 * MIB)[:2].fill_(1).tolist() == [1, 1]
    finally:
        torch.vk.set_per_process_memory_fraction(1.0)
    with pytest.raises(ValueError, match="from 0 to 1"):
        torch.vk.set_per_process_memory_fraction(1.5)


def test_changing_shapes_hold_memory_flat():
    """benchmarks/endurance.py does this for 100,000 training steps, and watches the host's memory too."""
    sizes, before, reserved = random.Random(0), torch.vk.memory_allocated(), []
    for _ in range(10):
        live = [None] * 8
        for _ in range(1000):
            live[sizes.randrange(8)] = allocate(sizes.randrange(8 * MIB >> sizes.randrange(12)))
        reserved.append(torch.vk.memory_reserved())
    del live
    assert (torch.vk.memory_allocated(), reserved[-1]) == (before, reserved[1])


def test_a_tensor_past_the_largest_allocation_is_refused_with_the_limit():
    with pytest.raises(torch.OutOfMemoryError, match="largest allocation"):
        allocate(min(torch.vk.get_device_properties().largest_allocation + 1, 2**62))
