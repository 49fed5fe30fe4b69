import torch
from torch.utils import checkpoint


def fork_the_generators_of_vk():
    torch.ones(1, device="vk")
    with torch.random.fork_rng(devices=[0]):
        first = torch.rand(4, device="vk")
    assert torch.rand(4, device="vk").equal(first)


def restore_the_generators_of_vk():
    saved = checkpoint.get_device_states(torch.ones(1, device="vk"))
    first = torch.rand(4, device="vk")
    checkpoint.set_device_states(*saved)
    assert torch.rand(4, device="vk").equal(first)
