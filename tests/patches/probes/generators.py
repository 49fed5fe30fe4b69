import torch


def fork_the_generators_of_vk():
    torch.ones(1, device="vk")
    with torch.random.fork_rng(devices=[0]):
        first = torch.rand(4, device="vk")
    assert torch.rand(4, device="vk").equal(first)
