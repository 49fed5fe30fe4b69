import gc
import tempfile
import weakref

import torch
import torch.distributed as dist

from tests.patches.groups import group_of_one
from tests.patches.probes import in_fresh_process


@in_fresh_process()
def communicate_through_gloo():
    with group_of_one():
        total = torch.ones(2)
        dist.all_reduce(total)
        assert total.tolist() == [1, 1]


@in_fresh_process()
def keep_groups_past_reducers():
    with group_of_one():
        group = dist.new_group()
        reducer = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(1, 1), process_group=group).reducer
        survivor = weakref.ref(group)
        dist.destroy_process_group(group)
        del group
        gc.collect()
        assert survivor() is not None
        del reducer
        assert survivor() is None


def show_dtensor_the_generator_state():
    from torch.distributed.tensor._random import _PhiloxState

    generator = torch.Generator("vk").manual_seed(5)
    state = _PhiloxState(generator.get_state())
    state.offset = torch.tensor([8])
    generator.set_state(state.state)
    assert (generator.initial_seed(), generator.get_offset()) == (5, 8)


@in_fresh_process()
def overlap_checkpoint_copies_only_from_vk():
    from torch.distributed import checkpoint

    with tempfile.TemporaryDirectory() as folder:
        checkpoint.save({"x": torch.ones(3)}, checkpoint_id=folder, no_dist=True)
    assert not torch.vk.is_initialized()
