"""The check_*.py files here run on both ranks of a job that test_jobs.py starts, each rank with two devices."""

import os
from datetime import timedelta

import pytest
import torch
import torch.distributed as dist

import torch_vk  # noqa: F401


@pytest.fixture(scope="session", autouse=True)
def rank():
    torch.vk.set_device(int(os.environ["LOCAL_RANK"]))
    dist.init_process_group(timeout=timedelta(minutes=2))
    yield dist.get_rank()
    dist.destroy_process_group()


@pytest.fixture(autouse=True)
def seeded_and_synchronized():
    torch.manual_seed(0)
    yield
    torch.vk.synchronize()
    assert torch.vk.stats()["fallbacks"] == 0


@pytest.fixture
def shared_folder(tmp_path):
    folders = [tmp_path]
    dist.broadcast_object_list(folders, src=0)
    return folders[0]
