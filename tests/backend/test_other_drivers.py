"""Heaps, buffer limits and hazards of drivers that we cannot run. posing_loader.cpp poses as them."""

import random

import pytest
import torch

from tests.backend.loaders import build_loader, call_with_loader
from tests.support import assert_close, noise

MIB = 1 << 20
HOST_HEAP, DEVICE_HEAP = 0, 1  # Of 256 and 512 MiB.


@pytest.fixture(scope="module")
def posing_as(tmp_path_factory):
    library = build_loader("posing_loader", tmp_path_factory.mktemp("loader"))

    def call(pose, function, *args, hidden=""):
        # A pose takes away the workarounds that wider vectors need.
        variables = {"POSE_AS": pose, "TORCH_VK_DISABLE": hidden, "LP_NATIVE_VECTOR_WIDTH": "256"}
        return call_with_loader(library, function, *args, **variables)

    return call


def allocate(mebibytes):
    return torch.empty(mebibytes * MIB, dtype=torch.uint8, device="vk")


def free_mebibytes():
    return torch.vk.mem_get_info()[0] // MIB


def need_budgets(loader):
    torch.vk.mem_get_info()
    if not loader.was_asked_for_budgets():
        pytest.skip("the real driver reports no budgets")


def fill_both_heaps(loader):
    need_budgets(loader)
    assert torch.vk.mem_get_info()[1] == torch.vk.get_device_properties().total_memory == 768 * MIB
    free = free_mebibytes()
    pinned = loader.mebibytes_in_heap(HOST_HEAP)
    first = [allocate(200), allocate(200)]
    assert loader.mebibytes_in_heap(HOST_HEAP) == pinned
    last = allocate(200)
    assert loader.mebibytes_in_heap(HOST_HEAP) == pinned + 200
    assert free_mebibytes() == free - 600
    with pytest.raises(torch.OutOfMemoryError, match=r"MiB free, of 768 MiB"):
        allocate(200)
    first[1][-3:] = torch.tensor([1, 2, 3])
    assert torch.add(first[1][-3:], 1, out=last[:3]).tolist() == [2, 3, 4]


def test_an_integrated_gpu_fills_its_own_heap_and_then_the_hosts(posing_as):
    posing_as("radv_integrated", fill_both_heaps)


def fill_the_devices_heap(loader):
    need_budgets(loader)
    assert torch.vk.mem_get_info()[1] == 512 * MIB
    kept = allocate(400)
    pinned = loader.mebibytes_in_heap(HOST_HEAP)
    with pytest.raises(torch.OutOfMemoryError, match=r"MiB free, of 512 MiB"):
        allocate(200)
    assert loader.mebibytes_in_heap(HOST_HEAP) == pinned
    assert kept[-2:].fill_(1).tolist() == [1, 1]


def test_a_discrete_gpu_never_puts_a_tensor_in_the_hosts_heap(posing_as):
    posing_as("radv_discrete", fill_the_devices_heap)


def need_sparse_binding(loader, mebibytes):
    loader.limit_buffers(mebibytes)
    if torch.vk.get_device_properties().largest_allocation == mebibytes * MIB:
        pytest.skip("the real driver has no sparse binding")


def span_both_heaps(loader):
    need_sparse_binding(loader, 1000)
    x = allocate(640)
    assert loader.mebibytes_in_heap(HOST_HEAP) >= 128
    assert loader.mebibytes_in_heap(DEVICE_HEAP) >= 256
    assert x[:: 64 * MIB].copy_(torch.arange(10)).sum().item() == 45


def test_a_tensor_that_fits_neither_heap_lies_in_both(posing_as):
    posing_as("radv_integrated", span_both_heaps)


def compute_across_blocks(loader):
    """Rows and copies begin and end at odd places within blocks of 8 MiB."""
    need_sparse_binding(loader, 8)
    x = torch.randint(-8, 8, (4777, 1013)).float()
    ours = x.vk()
    assert torch.equal(ours.cpu(), x)
    assert torch.equal(ours.clone().mul_(2).sum(1).cpu(), 2 * x.sum(1))
    assert torch.equal((ours @ ours[0]).cpu(), x @ x[0])
    assert torch.equal(torch.full_like(ours, 3).cpu(), torch.full_like(x, 3))

    source, draw = x.view(-1).view(torch.uint8), random.Random(0)
    expected, actual = torch.zeros_like(source), torch.zeros_like(source, device="vk")
    for origin in [source, source.vk()] * 4:
        size = draw.randrange(len(source))
        to, start = (draw.randrange(len(source) - size) for _ in range(2))
        expected[to : to + size] = source[start : start + size]
        actual[to : to + size] = origin[start : start + size]
        assert torch.equal(actual[to // 2 :].cpu(), expected[to // 2 :])

    del ours, actual, origin
    torch.vk.empty_cache()
    assert torch.vk.memory_reserved() == 0


@pytest.mark.parametrize("pose", ["radv_discrete", "radv"])
def test_a_tensor_past_the_largest_buffer_lies_in_several_blocks(posing_as, pose):
    posing_as(pose, compute_across_blocks)


def exceed_the_largest_buffer(loader):
    loader.limit_buffers(16)
    with pytest.raises(torch.OutOfMemoryError, match=r"allocate 17\.00 MiB.*largest allocation is 16\.00 MiB"):
        allocate(17)
    assert torch.vk.memory_stats()["num_alloc_retries"] == 0
    assert allocate(16)[-2:].fill_(1).tolist() == [1, 1]


@pytest.mark.parametrize(("pose", "hidden"), [("radv_discrete", "sparse_binding"), ("moltenvk", "")])
def test_where_no_buffer_can_be_longer_the_tensor_is_refused_at_once(posing_as, pose, hidden):
    posing_as(pose, exceed_the_largest_buffer, hidden=hidden)


def compute_precisely(_):
    library = torch.vk.compile_shader("""
    kernel void apply(Float32 out_, const Float32 a, const Float32 b) {
      const uint i = global_id().x;
      precise float product = load(a, i) * load(b, i);
      precise vec2 others = vec2(product, load(a, i)) + vec2(-load(a, i), load(b, i));
      precise float difference = load(a, i) - load(b, i);
      const float results[4] = {product, others.x, others.y, difference};
      store(out_, 4 * i, results);
    }""")
    edges = torch.tensor([0.0, -0.0, 1.0, -1.0, 3e38, 1e-30, torch.inf, -torch.inf])
    a, b = torch.cat([torch.cartesian_prod(edges, edges), noise(200, 2)]).T.contiguous()
    actual = torch.empty(len(a), 4, device="vk")
    library.apply(actual, a.vk(), b.vk(), threads=len(a))
    expected = torch.stack([a * b, a * b - a, a + b, a - b], 1)
    torch.testing.assert_close(actual.cpu(), expected, rtol=0, atol=0, equal_nan=True)
    assert torch.equal(actual.cpu().signbit()[expected == 0], expected.signbit()[expected == 0])
    for function in (torch.sin, torch.exp, torch.log1p, torch.reciprocal):
        assert_close(function(a[64:].vk()), function(a[64:]))


def test_moltenvk_gets_no_precise_arithmetic_and_rounds_the_same(posing_as):
    posing_as("moltenvk", compute_precisely)


def free_memory_beside_work(_):
    allocate(64)
    pinned = torch.ones(4).pin_memory()
    with torch.vk.stream(torch.vk.Stream()):
        x = torch.ones(4, device="vk")
        pinned.copy_(x + x, non_blocking=True)  # Submitted, and not waited for.
    reserved = torch.vk.memory_reserved()
    torch.vk.empty_cache()
    assert torch.vk.memory_reserved() == reserved - 64 * MIB
    torch.vk.synchronize()
    assert pinned.tolist() == [2] * 4


def test_moltenvk_has_no_work_in_flight_when_a_buffer_is_destroyed(posing_as):
    posing_as("moltenvk", free_memory_beside_work)


def reduce_halves(_):
    x = noise(5, 300).half()
    assert_close(x.vk().softmax(1), x.softmax(1))
    properties = torch.vk.get_device_properties()
    return properties.has_float16, properties.subgroup_size > 0


def test_moltenvk_keeps_float16_and_subgroups(posing_as):
    assert posing_as("moltenvk", reduce_halves, hidden="float64") == (True, True)


def divide_long_integers(loader):
    x = (torch.arange(256) - 128) * 2654435761
    for divide in (torch.remainder, torch.fmod, torch.floor_divide):
        for divisor in (7, -(2**33) - 1, x.flip(0) | 1):
            on_device = divisor.vk() if torch.is_tensor(divisor) else divisor
            assert_close(divide(x.vk(), on_device), divide(x, divisor), exact=True)


def test_nvidias_long_divisions_are_kept_apart(posing_as):
    posing_as("nvidia", divide_long_integers)
