import torch
from torch.utils import data


def _assert_ignores_the_default_device(draw):
    torch.manual_seed(0)
    expected = draw()
    torch.manual_seed(0)
    with torch.device("vk"):
        assert draw() == expected


def sample_beside_the_generator():
    def draw():
        ten, generator = range(10), torch.Generator().manual_seed(1)
        samplers = [data.RandomSampler(ten), data.RandomSampler(ten, replacement=True)]
        samplers += [data.SubsetRandomSampler(ten, generator), data.DistributedSampler(ten, 2, 0)]
        return [list(sampler) for sampler in (*samplers, data.WeightedRandomSampler([1, 2], 5, generator=generator))]

    _assert_ignores_the_default_device(draw)
    with torch.device("vk"):
        for generator in (None, torch.Generator("vk")):
            batches = list(data.DataLoader(range(10), batch_size=4, shuffle=True, generator=generator))
            assert (batches[0].is_vk, sorted(torch.cat(batches).tolist())) == (True, list(range(10)))


def split_beside_the_generator():
    _assert_ignores_the_default_device(lambda: data.random_split(range(10), [3, 7])[0].indices)


def seed_workers_beside_the_generator():
    _assert_ignores_the_default_device(lambda: iter(data.DataLoader([1], generator=torch.Generator()))._base_seed)


def keep_workers_on_the_cpu():
    with torch.device("vk"):
        (batch,) = data.DataLoader([1, 2], batch_size=2, num_workers=1, multiprocessing_context="fork")
    assert (batch.is_cpu, batch.tolist()) == (True, [1, 2])
