import io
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
