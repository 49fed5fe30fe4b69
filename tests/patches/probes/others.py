from unittest import mock

import numpy
import torch

from tests.patches.probes import in_fresh_process


def sentence_transformers_takes_vk():
    from sentence_transformers.util import get_device_name

    assert get_device_name() == "vk:0"


@in_fresh_process(TORCH_VK_VISIBLE_DEVICES="0,0")
def sentence_transformers_pools_devices():
    from sentence_transformers import SentenceTransformer

    model = SentenceTransformer(modules=[torch.nn.Linear(1, 1)])
    with mock.patch.object(torch.multiprocessing, "get_context") as context:
        model.start_multi_process_pool()
    assert [call.kwargs["args"][0] for call in context().Process.call_args_list] == ["vk:0", "vk:1"]


def stable_baselines_takes_vk():
    from stable_baselines3.common.utils import get_device

    assert [get_device(name).type for name in ("auto", "cuda", "vk", "cpu")] == ["vk", "vk", "vk", "cpu"]


@in_fresh_process(TORCH_VK_DISABLE="float64")
def stable_baselines_narrows_observations():
    from stable_baselines3.common.utils import obs_as_tensor

    assert obs_as_tensor({"x": numpy.ones(1)}, torch.device("vk"))["x"].float().item() == 1


@in_fresh_process(TORCH_VK_DISABLE="float64")
def stable_baselines_narrows_samples():
    from gymnasium.spaces import Box
    from stable_baselines3.common.buffers import ReplayBuffer

    space = Box(0, 1, dtype=numpy.float64)
    assert ReplayBuffer(1, space, space).to_torch(numpy.ones(1)).float().item() == 1


def geometric_takes_vk():
    import torch_geometric
    from torch_geometric.loader import PrefetchLoader

    assert torch_geometric.device("auto").type == next(iter(PrefetchLoader([torch.ones(1)]))).device.type == "vk"


def fastai_takes_vk():
    from fastai.torch_core import default_device

    assert (default_device().type, default_device(False).type) == ("vk", "cpu")
