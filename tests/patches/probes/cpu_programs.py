import warnings
from pathlib import Path

import torch

from tests.patches.groups import group_of_one
from tests.patches.probes import in_fresh_process


@in_fresh_process()
def shard_cpu_programs_on_the_cpu():
    from torch.distributed.fsdp import fully_shard

    with group_of_one():
        assert fully_shard(torch.nn.Linear(2, 2)).weight.device.type == "cpu"
        torch.vk.set_device(0)
        assert fully_shard(torch.nn.Linear(2, 2)).weight.device.type == "vk"


@in_fresh_process()
def make_masks_of_cpu_programs_on_the_cpu():
    from torch.nn.attention.flex_attention import create_block_mask, create_mask

    arguments = (lambda batch, head, query, key: query >= key, 1, 1, 4, 4)
    assert create_mask(*arguments).is_cpu
    assert create_block_mask(*arguments).kv_indices.is_cpu
    assert create_mask(*arguments, "vk").is_vk
    assert create_mask(*arguments).is_vk


@in_fresh_process(TORCH_VK_VISIBLE_DEVICES="0,0")
def fork_every_generator_quietly():
    warnings.simplefilter("error")
    seed = torch.vk.get_rng_state(1)
    with torch.random.fork_rng():
        torch.manual_seed(1234)
    assert torch.vk.get_rng_state(1).equal(seed)


@in_fresh_process()
def step_without_starting_drivers():
    weight = torch.ones(1, requires_grad=True)
    weight.sum().backward()
    torch.optim.Adam([weight]).step()
    assert "libvulkan" not in Path("/proc/self/maps").read_text()
