import torch
from torch import nn
from torch.nn.parallel import gather, scatter

from tests.patches.probes import in_fresh_process


@in_fresh_process()
def keep_data_parallel_with_its_module():
    layer = nn.Linear(2, 2)
    nn.DataParallel(layer, [0])
    assert layer.weight.is_cpu


def move_tensors_between_replicas():
    assert gather(scatter(torch.arange(4.0), [0, 0]), 0).tolist() == [0, 1, 2, 3]


def autocast_in_replicas():
    layer, x = nn.Linear(2, 2).vk(), torch.ones(1, 2).vk()
    with torch.autocast("vk", torch.bfloat16):
        outputs = nn.parallel.parallel_apply([layer, layer], [x, x], devices=[0, 0])
    assert {output.dtype for output in outputs} == {torch.bfloat16}
