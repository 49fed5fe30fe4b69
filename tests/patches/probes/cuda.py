import io
import os
import tempfile
import zipfile

import torch

from tests.patches.groups import group_of_one
from tests.patches.probes import in_fresh_process


def map_device_arguments():
    assert torch.empty(1, device="cuda").is_vk


def map_generators():
    assert torch.Generator("cuda").device.type == "vk"


def map_tensor_methods():
    assert torch.ones(1).cuda().is_vk


def map_mixed_precision():
    with torch.autocast("cuda"):
        assert torch.is_autocast_enabled("vk")


def map_checkpoints():
    ours, theirs = io.BytesIO(), io.BytesIO()
    torch.save(torch.ones(1), ours)
    with zipfile.ZipFile(ours) as source, zipfile.ZipFile(theirs, "w") as target:
        for name in source.namelist():
            target.writestr(name, source.read(name).replace(b"\x03\0\0\0cpu", b"\x06\0\0\0cuda:0"))
    assert torch.load(io.BytesIO(theirs.getvalue())).is_vk


@in_fresh_process(TORCH_VK_VISIBLE_DEVICES="0,0")
def keep_data_parallel_to_one_device():
    assert torch.nn.DataParallel(torch.nn.Linear(1, 1).cuda()).device_ids == [0]


def map_process_groups():
    with group_of_one("nccl"):
        assert torch.distributed.get_backend() == "gloo"


def map_device_meshes():
    with group_of_one("gloo"):
        assert torch.distributed.DeviceMesh("cuda", [0]).device_type == "vk"


def map_profiler():
    kinds = torch.profiler.ProfilerActivity
    assert kinds.PrivateUse1 in torch.profiler.profile(activities=[kinds.CPU, kinds.CUDA]).activities


def map_torch_cuda():
    assert isinstance(torch.cuda.current_stream(), torch.vk.Stream)


def map_streams_and_events():
    assert torch.Stream("cuda").device.type == torch.Event(device="cuda").device.type == "vk"


def map_default_tensor_type():
    torch.set_default_tensor_type("torch.cuda.HalfTensor")
    assert (torch.empty(1).device.type, torch.empty(1).dtype) == ("vk", torch.float16)
    torch.set_default_tensor_type(torch.FloatTensor)
    assert (torch.empty(1).device.type, torch.empty(1).dtype) == ("cpu", torch.float32)


def map_scripted_checkpoints():
    saved = io.BytesIO()
    torch.jit.save(torch.jit.script(torch.nn.Linear(1, 1)), saved)
    assert torch.jit.load(io.BytesIO(saved.getvalue()), map_location="cuda").weight.is_vk


def map_autograd_profiler():
    with torch.autograd.profiler.profile(use_device="cuda") as profiler:
        torch.zeros(2, device="cuda").cpu()
    assert any(event.name.startswith("vk::") for event in profiler.function_events)


def hide_other_accelerators():
    vars(torch.xpu)["is_available"] = vars(torch.backends.mps)["is_available"] = lambda: True
    assert (torch.xpu.is_available(), torch.backends.mps.is_available()) == (False, False)


def map_torch_cuda_when_compiled():
    count = torch.compile(lambda x: x + torch.cuda.is_available(), backend="eager", fullgraph=True)
    assert count(torch.zeros(1)).item() == 1


def map_is_cuda_when_compiled():
    assert torch.compile(lambda x: x.is_cuda, backend="eager", fullgraph=True)(torch.empty(1, device="vk"))


def _load_from_diffusers(kind, *subfolder):
    import diffusers

    blocks = {"down_block_types": ["DownBlock2D"], "up_block_types": ["UpBlock2D"], "block_out_channels": [32]}
    with tempfile.TemporaryDirectory() as folder:
        diffusers.DDPMPipeline(diffusers.UNet2DModel(**blocks), diffusers.DDPMScheduler()).save_pretrained(folder)
        return getattr(diffusers, kind).from_pretrained(os.path.join(folder, *subfolder), device_map="cuda")


def map_device_maps_of_pipelines():
    assert _load_from_diffusers("DDPMPipeline").device.type == "vk"


def map_device_maps_of_diffusers():
    assert _load_from_diffusers("UNet2DModel", "unet").hf_device_map == {"": torch.device("vk")}


def map_device_maps_of_transformers():
    from transformers.integrations.accelerate import check_and_set_device_map

    assert check_and_set_device_map("cuda") == {"": torch.device("vk", 0)}
