"""As CUDA, what worked before still works, and code that would reach for CUDA itself is told of none."""

import copy
import importlib
import sys
from unittest import mock

import pytest
import torch
from torch import nn

import torch_vk

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning", "ignore::DeprecationWarning")

ASKING = (
    "import torch\nANSWERS = torch.cuda.is_available(), torch.cuda.device_count() > 0, torch.ones(1).vk().is_cuda\n"
)


@pytest.fixture(scope="module", autouse=True)
def as_cuda():
    torch_vk.integrations.enable(as_cuda=True)


@pytest.mark.parametrize(
    ("package", "prefix", "binary", "believes"),
    [
        ("plain", "", None, True),
        ("with_host_code", "", b"\x7fELF libc10.so", True),
        ("with_cuda_code", "", b"\x7fELF libcudart.so.12", False),
        ("with_triton_kernels", "import types as triton\n", None, False),
        ("flash_attn", "", None, False),
        ("xformers", "", None, False),
    ],
)
def test_a_library_with_kernels_for_cuda_is_told_of_none(tmp_path, monkeypatch, package, prefix, binary, believes):
    (tmp_path / package / "lib").mkdir(parents=True)
    (tmp_path / package / "__init__.py").write_text(prefix + ASKING)
    if binary:
        (tmp_path / package / "lib" / "_C.abi3.so").write_bytes(binary)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, package, raising=False)
    assert (believes,) * 3 == importlib.import_module(package).ANSWERS
    del sys.modules[package]


def test_bitsandbytes_takes_its_portable_path():
    bitsandbytes = pytest.importorskip("bitsandbytes")
    layer, x = bitsandbytes.nn.Linear4bit(64, 8, compute_dtype=torch.float32), torch.randn(2, 64)
    on_host = copy.deepcopy(layer).to("cpu")
    torch.testing.assert_close(layer.to("cuda")(x.cuda()).cpu(), on_host(x), rtol=1e-4, atol=1e-4)


def test_replaced_classes_are_still_classes():
    class Named(torch.Generator):
        def seeded(self):
            return self.manual_seed(3)

    assert type(Named().seeded()) is Named
    assert not isinstance(torch.Generator(), Named)
    assert issubclass(torch.cuda.Stream, torch.Stream)
    assert isinstance(torch.accelerator.current_stream(), torch.Stream)
    assert isinstance(torch.Event("cuda"), torch.cuda.Event)
    with torch.Stream(torch.device("cuda", 1)) as stream:
        assert torch.cuda.current_stream().stream_id == stream.stream_id
        stream.record_event(torch.Event(device="cuda:1")).synchronize()


def test_subclasses_and_modes_still_know_the_functions():
    class Special(torch.Tensor):
        @classmethod
        def __torch_function__(cls, function, types, args=(), kwargs=None):
            return kwargs if function is torch.zeros_like else super().__torch_function__(function, types, args, kwargs)

    class Recording(torch.overrides.TorchFunctionMode):
        def __torch_function__(self, function, types, args=(), kwargs=None):
            seen.append(function)
            return function(*args, **kwargs or {})

    special, seen = torch.ones(1).as_subclass(Special), []
    assert torch.zeros_like(special, device="cuda") == {"device": "vk"}
    assert type(torch.ones_like(special)) is Special
    with Recording(), torch.device("cuda"):
        made = torch.ones(1), torch.ones(size=[1]), torch.fft.fftfreq(2), torch.ones(1, device="cpu")
    assert (seen.count(torch.ones), [tensor.device.type for tensor in made]) == (3, ["vk", "vk", "vk", "cpu"])
    traced = torch.fx.symbolic_trace(lambda x: torch.ones_like(x, device="cuda"))
    assert traced(torch.zeros(1)).is_vk
    with torch.device("cuda"):
        assert torch.compile(lambda: torch.ones(1) + 1, backend="aot_eager", fullgraph=True)().is_vk


def test_a_script_may_replace_a_name_for_a_while():
    with mock.patch("torch.cuda.is_available", return_value=False):
        assert not torch.cuda.is_available()
    assert torch.cuda.is_available()


def test_the_default_generators_are_those_of_vk():
    assert len(torch.cuda.default_generators) == 2
    torch.cuda.default_generators[1].manual_seed(7)
    with torch.cuda.device_of(torch.ones(1, device="cuda:1")):
        assert torch.cuda.initial_seed() == 7


def test_memory_may_be_pinned_for_cuda():
    assert torch.ones(2).pin_memory("cuda").is_pinned(device="cuda")
    assert torch.ones(2).untyped_storage().pin_memory("cuda").is_pinned("cuda")
    assert torch.ones(2).untyped_storage().to(device=torch.device("cuda")).device.type == "vk"


def test_submodules_are_mapped_too():
    from torch.cuda.graphs import CUDAGraph
    from torch.cuda.nvtx import range_push
    from torch.cuda.streams import Stream

    range_push("ignored")
    with torch.cuda.profiler.profile():
        torch.cuda.cudart().cudaProfilerStart()
    assert (CUDAGraph, Stream) == (torch.vk.Graph, torch.vk.Stream)


def test_memory_figures():
    nested, (free, total) = torch.cuda.memory_stats_as_nested_dict(), torch.cuda.mem_get_info()
    assert nested["allocated_bytes"]["all"]["current"] == torch.cuda.memory_allocated()
    assert 0 <= torch.cuda.device_memory_used() <= total >= free
    for fraction in (0.5, 1.0):
        torch.cuda.set_per_process_memory_fraction(fraction)
        assert torch.cuda.get_per_process_memory_fraction() == fraction
    assert torch.cuda.get_allocator_backend() == "native"


def test_graphed_callables_train():
    reference = nn.Sequential(nn.Linear(4, 4), nn.Tanh())
    graphed = torch.cuda.make_graphed_callables(copy.deepcopy(reference).cuda(), (torch.zeros(2, 4, device="cuda"),))
    for x in torch.randn(2, 2, 4):
        for model, batch in ((reference, x), (graphed, x.cuda())):
            model.zero_grad()
            model(batch).square().sum().backward()
        torch.testing.assert_close(graphed[0].weight.grad.cpu(), reference[0].weight.grad)


def test_a_compiled_function_hears_what_an_eager_one_does():
    def ask(x):
        answers = torch.cuda.is_available(), torch.cuda.device_count(), torch.cuda.is_bf16_supported(), x.is_cuda
        device = "cuda" if torch.cuda.is_available() else "cpu"
        sizes = torch.cuda.get_device_capability(), torch.cuda.get_device_properties(0).major
        return answers, sizes, torch.cuda.current_device(), torch.cuda.get_device_name(), str(x.cpu().to(device).device)

    x = torch.ones(1, device="cuda")
    assert torch.compile(ask, backend="eager", fullgraph=True)(x) == ask(x)


def test_a_compiled_function_may_wait_and_use_streams():
    def step(x):
        side = torch.cuda.Stream()
        side.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(side):
            y = x + 1
        torch.cuda.synchronize()
        torch.Event(device="cuda").record()
        return y * 2

    assert torch.compile(step, backend="eager")(torch.ones(1, device="cuda")).item() == 4
