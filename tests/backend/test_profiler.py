import json

import pytest
import torch
from torch.autograd import DeviceType
from torch.profiler import ProfilerActivity, profile

from tests.support import counting

BOTH = [ProfilerActivity.CPU, ProfilerActivity.PrivateUse1]


@pytest.fixture
def x():
    return torch.ones(1 << 16).vk()


def device_events(profiler):
    return [event for event in profiler.events() if event.device_type == DeviceType.PrivateUse1]


def kernels_by_operator(events):
    return [(event.name, [kernel.name for kernel in event.kernels]) for event in events if event.kernels]


def test_each_kernel_is_under_the_operator_that_launched_it(x):
    with profile(activities=BOTH) as profiler:
        (x + x).fill_(2)
    assert kernels_by_operator(profiler.events()) == [("aten::add", ["vk::add"]), ("aten::fill_", ["vk::fill"])]
    averages = {average.key: average for average in profiler.key_averages()}
    assert averages["aten::add"].self_device_time_total == averages["vk::add"].device_time_total > 0
    assert "Self VK" in profiler.key_averages().table()


def test_the_default_activities_work_beside_a_cuda_build(x):
    """CUDA's tracer then adds events of its own, with small ids."""
    with profile() as profiler:
        for _ in range(100):
            x.fill_(2)
    operators = [event for event in profiler.events() if event.name.startswith("aten::")]
    assert kernels_by_operator(operators) == [("aten::fill_", ["vk::fill"])] * 100


def test_kernels_of_the_backward_thread_are_found(x):
    y = x.requires_grad_().add(x, alpha=2)
    upstream = torch.ones_like(y)
    with profile(activities=BOTH) as profiler:
        y.backward(upstream)
    assert any("AddBackward" in event.name and event.device_time_total > 0 for event in profiler.events())


def test_independent_kernels_get_times_that_do_not_overlap(x):
    outputs = [torch.empty_like(x) for _ in range(300)]  # More than one page of queries.
    torch.vk.synchronize()
    with profile(activities=BOTH) as profiler:
        for out in outputs:
            torch.add(x[:64], 1, out=out[:64])
    times = sorted((event.time_range.start, event.time_range.end) for event in device_events(profiler))
    assert len(times) == len(outputs)
    moments = [moment for pair in times for moment in pair]
    assert moments == sorted(moments)


def test_copies_and_fallbacks_are_shown(x):
    pinned = torch.empty(x.shape, pin_memory=True)
    matrix = torch.eye(3).vk()
    with profile(activities=BOTH) as profiler:
        x.add_(1)  # On unified memory an idle device needs no command to upload.
        x.copy_(pinned, non_blocking=True)
        pinned.copy_(x)
        torch.linalg.eig(matrix)
    assert {"Memcpy HtoD", "Memcpy DtoH"} <= {event.name for event in device_events(profiler)}
    (fallback,) = (event for event in profiler.events() if event.name == "torch_vk::cpu_fallback")
    assert fallback.cpu_parent.name == "aten::linalg_eig"


def test_the_chrome_trace_has_a_row_for_each_stream_and_links_kernels_to_operators(x, tmp_path):
    side = torch.Stream("vk")
    torch.vk.synchronize()
    with profile(activities=BOTH) as profiler:
        x + x
        with side:
            x + x
    profiler.export_chrome_trace(str(tmp_path / "trace.json"))
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    kernels = [event for event in events if event.get("cat") == "kernel"]
    operators = [event for event in events if event["name"] == "aten::add"]
    assert [(kernel["name"], kernel["tid"]) for kernel in kernels] == [("vk::add", 0), ("vk::add", side.stream_id)]
    for kernel, operator in zip(kernels, operators, strict=True):
        assert kernel["args"]["External id"] == operator["args"]["External id"]
        assert kernel["args"]["bytes"] == 3 * x.nbytes
        assert len(kernel["args"]["grid"]) == 3
    assert sorted(event["ph"] for event in events if event.get("cat") == "ac2g") == ["f", "f", "s", "s"]


def test_a_schedule_records_only_its_active_steps(x):
    counts = []
    schedule = torch.profiler.schedule(wait=1, warmup=1, active=2, repeat=2)
    with profile(
        activities=BOTH, schedule=schedule, on_trace_ready=lambda p: counts.append(len(device_events(p)))
    ) as p:
        for _ in range(8):
            x + x
            p.step()
    assert counts == [2, 2]


def test_the_state_that_cuda_builds_of_pytorch_choose_also_records_kernels(x):
    with torch.autograd.profiler.profile(use_device="vk", use_kineto=False) as profiler:
        x + x
    assert kernels_by_operator(profiler.function_events) == [("aten::add", ["vk::add"])]


def test_memory_is_charged_to_the_operator(x):
    with profile(activities=BOTH, profile_memory=True) as profiler:
        kept = x + x
    assert [event.device_memory_usage for event in profiler.events() if event.name == "aten::add"] == [kept.nbytes]


def test_a_profile_of_the_cpu_alone_leaves_the_device_alone(x):
    torch.vk.synchronize()
    with counting() as counts, profile(activities=[ProfilerActivity.CPU]) as profiler:
        x + x
    assert (device_events(profiler), counts["submits"]) == ([], 0)
