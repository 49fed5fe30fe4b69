"""What scripts written for CUDA do. This file comes after those that run without `as_cuda`."""

import io
import pickle
import zipfile

import pytest
import torch
import transformers
from torch import nn

import torch_vk

from .check_lightning import fit
from .models import Regressor, samples, save_language_model

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning")


@pytest.fixture(scope="module", autouse=True)
def as_cuda():
    for _ in range(2):
        torch_vk.integrations.enable(as_cuda=True)


def in_context():
    with torch.device("cuda:1"):
        return torch.zeros(2)


ON_THE_SECOND_DEVICE = {
    "to": lambda: torch.zeros(2).to("cuda:1"),
    "to_keyword": lambda: torch.zeros(2).to(dtype=torch.float16, device=torch.device("cuda", 1)),
    "cuda": lambda: torch.zeros(2).cuda(1, non_blocking=True),
    "cuda_named": lambda: torch.zeros(2).cuda("cuda:1"),
    "factory": lambda: torch.zeros(2, device="cuda:1"),
    "tensor": lambda: torch.tensor([0, 0], device=torch.device("cuda:1")),
    "like": lambda: torch.zeros_like(torch.ones(2), device="cuda:1"),
    "new": lambda: torch.ones(1).new_zeros(2, device="cuda:1"),
    "module_to": lambda: nn.LayerNorm(2).to("cuda:1").bias,
    "module_cuda": lambda: nn.LayerNorm(2).cuda(1).bias,
    "module_argument": lambda: nn.LayerNorm(2, device="cuda:1").bias,
    "context": in_context,
    "legacy_type": lambda: torch.cuda.FloatTensor([0, 0], device=1),
}


@pytest.mark.parametrize("name", ON_THE_SECOND_DEVICE)
def test_a_cuda_device_means_vk(name):
    tensor = ON_THE_SECOND_DEVICE[name]()
    assert (str(tensor.device), tensor.tolist(), tensor.is_cuda) == ("vk:1", [0, 0], True)


def test_other_devices_are_left_alone():
    assert not torch.zeros(2).is_cuda
    assert torch.zeros(2).cuda().to("cpu").device.type == "cpu"
    with torch.device("meta"):
        assert torch.zeros(2).is_meta
    with pytest.raises(RuntimeError, match="needs a CUDA device"):
        torch.zeros(2).cuda("cpu")


def test_what_was_replaced_can_be_pickled():
    generator = torch.Generator("cuda").manual_seed(5)
    assert pickle.loads(pickle.dumps(generator)).initial_seed() == 5
    for function in (torch.zeros, torch.fft.fftfreq, torch.Tensor.to):
        assert pickle.loads(pickle.dumps(function)) is function


def test_legacy_types_convert():
    for legacy in (torch.cuda.LongTensor, "torch.cuda.LongTensor"):
        assert isinstance(torch.ones(2).type(legacy), torch.cuda.LongTensor)
    assert not isinstance(torch.ones(2).long(), torch.cuda.LongTensor)
    assert torch.ones(2).type(torch.IntTensor).type() == "torch.IntTensor"


def test_torch_cuda_describes_vk():
    assert (torch.cuda.is_available(), torch.cuda.device_count()) == (True, 2)
    assert (
        torch.cuda.get_device_name("cuda:0") == torch.cuda.get_device_properties(0).name == torch.vk.get_device_name()
    )
    assert torch.cuda.get_device_capability() >= (6, 0)
    with torch.cuda.device("cuda:1"), torch.cuda.nvtx.range("ignored"):
        kept = torch.zeros(256, device="cuda")
        assert torch.cuda.current_device() == kept.device.index == 1
        assert torch.cuda.memory_allocated() == torch.vk.memory_allocated(1) > 0
    assert "allocated_bytes" in torch.cuda.memory_summary()


def test_streams_events_and_graphs():
    x, side, graph = torch.zeros(2).cuda(), torch.cuda.Stream("cuda"), torch.cuda.CUDAGraph()
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    with torch.cuda.graph(graph):
        x += 1
    with torch.cuda.stream(side):
        start.record()
        graph.replay()
        end.record()
    torch.cuda.synchronize()
    assert isinstance(side, torch.cuda.Stream)
    assert (x.tolist(), start.elapsed_time(end) >= 0) == ([1, 1], True)


def test_generators():
    generator = torch.Generator(device="cuda").manual_seed(5)
    expected = torch.rand(4, device="cuda", generator=generator).tolist()
    assert isinstance(generator, torch.Generator)
    torch.cuda.manual_seed(5)
    assert torch.rand(4, device="cuda").tolist() == expected
    torch.cuda.set_rng_state(torch.tensor([5, 0]).view(torch.uint8))  # CUDA's format.
    with torch.random.fork_rng([torch.device("cuda")]):
        torch.rand(4, device="cuda")
    assert torch.rand(4, device="cuda").tolist() == expected


@pytest.mark.parametrize(
    ("autocast", "scaler", "dtype"),
    [
        (lambda: torch.cuda.amp.autocast(), lambda: torch.cuda.amp.GradScaler(), torch.float16),
        (lambda: torch.autocast("cuda"), lambda: torch.amp.GradScaler(), torch.float16),
        (
            lambda: torch.amp.autocast(device_type="cuda", dtype=torch.bfloat16),
            lambda: torch.GradScaler("cuda"),
            torch.bfloat16,
        ),
    ],
)
def test_mixed_precision(autocast, scaler, dtype):
    model, scaler = Regressor().cuda(), scaler()
    optimizer = torch.optim.AdamW(model.parameters())
    with autocast():
        assert (torch.is_autocast_enabled(), torch.get_autocast_dtype("cuda")) == (True, dtype)
        loss = model(torch.stack(samples(4)).cuda())["loss"]
    scaler.scale(loss * torch.inf).backward()
    scaler.step(optimizer)
    scaler.update()
    assert (model.seen, scaler.get_scale(), optimizer.state) == ({("vk", dtype)}, 2**15, {})


def test_a_custom_function_casts_its_inputs():
    class Identity(torch.autograd.Function):
        @staticmethod
        @torch.cuda.amp.custom_fwd(cast_inputs=torch.float32)
        def forward(context, x):
            return x

    with torch.autocast("cuda"):
        assert Identity.apply(torch.ones(2).half().cuda()).dtype == torch.float32


def saved_from_cuda(tensor):
    """A checkpoint's only trace of its device is the name in its pickle."""
    ours, theirs = io.BytesIO(), io.BytesIO()
    torch.save(tensor.to("vk:1"), ours)
    with zipfile.ZipFile(ours) as source, zipfile.ZipFile(theirs, "w") as target:
        for name in source.namelist():
            target.writestr(name, source.read(name).replace(b"\x04\0\0\0vk:1", b"\x06\0\0\0cuda:1"))
    assert b"cuda:1" in theirs.getvalue()
    return io.BytesIO(theirs.getvalue())


@pytest.mark.parametrize(
    ("map_location", "device"),
    [(None, "vk:1"), ("cuda", "vk:0"), ("cpu", "cpu"), (lambda storage, name: storage.cuda(0), "vk:0")],
)
def test_a_cuda_checkpoint_loads(map_location, device):
    loaded = torch.load(saved_from_cuda(torch.arange(3.0)), map_location=map_location)
    assert (str(loaded.device), loaded.tolist()) == (device, [0, 1, 2])


def test_data_parallel_runs_on_one_device():
    model, batch = Regressor(), torch.stack(samples(4))
    expected, parallel = model(batch)["loss"], nn.DataParallel(model).cuda()
    torch.testing.assert_close(parallel(batch)["loss"], expected.cuda())
    assert "module.linear.weight" in parallel.state_dict()


def test_nccl_means_gloo(tmp_path):
    torch.distributed.init_process_group("nccl", f"file://{tmp_path}/nccl", rank=0, world_size=1)
    try:
        mesh = torch.distributed.init_device_mesh("cuda", (1,))
        model = nn.parallel.DistributedDataParallel(Regressor().cuda(), device_ids=[torch.device("cuda:0")])
        model(torch.stack(samples(4)))["loss"].backward()
        assert (torch.distributed.get_backend(), mesh.device_type) == ("gloo", "vk")
        assert model.module.linear.weight.grad.device.type == "vk"
    finally:
        torch.distributed.destroy_process_group()


def test_the_profiler_sees_kernels():
    kinds = torch.profiler.ProfilerActivity
    with torch.profiler.profile(activities=[kinds.CPU, kinds.CUDA]) as profiler:
        torch.zeros(2, device="cuda").cpu()
    assert any(event.name.startswith("vk::") for event in profiler.events())


def test_pytorchs_compilers_still_know_its_functions():
    def shifted(x):
        return x.to(x.device) + torch.ones(2, device=x.device)

    x = torch.zeros(2, device="cuda")
    if hasattr(torch.jit, "script"):  # PyTorch has dropped it by 2.16.
        assert torch.jit.script(shifted)(x).tolist() == [1, 1]
    assert torch.compile(shifted, backend="aot_eager", fullgraph=True)(x).tolist() == [1, 1]
    named = torch.compile(lambda x: x.cuda() + torch.ones(2, device="cuda"), backend="aot_eager", fullgraph=True)
    assert named(x).tolist() == [1, 1]


def test_libraries_may_be_told_to_use_cuda(tmp_path):
    assert fit(accelerator="cuda", devices=1, precision="16-mixed").seen == {("vk", torch.float16)}
    save_language_model(tmp_path)
    assert transformers.AutoModel.from_pretrained(tmp_path, device_map="cuda").device.type == "vk"
    extract = transformers.pipeline("feature-extraction", str(tmp_path), device="cuda")
    assert (extract.model.device.type, len(extract("word")[0][0])) == ("vk", 8)
