import contextlib

import torch.distributed as dist


@contextlib.contextmanager
def group_of_one(backend=None):
    dist.init_process_group(backend, store=dist.HashStore(), rank=0, world_size=1)
    try:
        yield
    finally:
        dist.destroy_process_group()
