"""Trains a small network on several GPUs, and resumes from its last checkpoint when it is started again.

torchrun --nproc-per-node 2 examples/distributed.py [--fsdp]
"""

import argparse
import os
from datetime import timedelta
from pathlib import Path

import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from torch import nn
from torch.distributed.checkpoint.state_dict import get_state_dict, set_state_dict
from torch.distributed.fsdp import fully_shard

import torch_vk  # noqa: F401  Needed only beside CUDA; elsewhere `import torch` loads it.


def make_model() -> nn.Module:
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(8, 64), nn.Tanh(), nn.Linear(64, 2))


def make_optimizer(model: nn.Module) -> torch.optim.Optimizer:
    return torch.optim.SGD(model.parameters(), lr=0.05, momentum=0.9)


def make_batch(step: int) -> tuple[torch.Tensor, torch.Tensor]:
    inputs = torch.randn(48, 8, generator=torch.Generator().manual_seed(step))
    return inputs, inputs.view(48, 2, 4).mean(2).sin()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--steps", type=int, default=100)
    parser.add_argument("--fsdp", action="store_true", help="shard the model instead of replicating it")
    parser.add_argument("--checkpoints", type=Path, default=Path("checkpoints"), help="a folder that all ranks share")
    arguments = parser.parse_args()
    if "LOCAL_RANK" not in os.environ:
        parser.error("start this script with torchrun")

    torch.vk.set_device(int(os.environ["LOCAL_RANK"]) % max(torch.vk.device_count(), 1))
    dist.init_process_group(timeout=timedelta(minutes=1))
    rank, ranks = dist.get_rank(), dist.get_world_size()
    model = make_model().to("vk")
    model = fully_shard(model) if arguments.fsdp else nn.parallel.DistributedDataParallel(model)
    optimizer = make_optimizer(model)

    def state() -> dict[str, object]:
        return dict(zip(("model", "optimizer"), get_state_dict(model, optimizer), strict=True))

    # `.metadata` is written last, so a checkpoint that was cut short does not count.
    done = max((int(path.parent.name) for path in arguments.checkpoints.glob("*/.metadata")), default=0)
    if done:
        saved = state()
        dcp.load(saved, checkpoint_id=arguments.checkpoints / str(done))
        set_state_dict(model, optimizer, model_state_dict=saved["model"], optim_state_dict=saved["optimizer"])

    for step in range(done + 1, arguments.steps + 1):
        inputs, targets = (whole.tensor_split(ranks)[rank].to("vk") for whole in make_batch(step))
        loss = nn.functional.mse_loss(model(inputs), targets)
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        if step % 20 == 0 or step == arguments.steps:
            dcp.save(state(), checkpoint_id=arguments.checkpoints / str(step))
            if rank == 0:
                print(f"Saved step {step}, with loss {loss.item():.5f}", flush=True)
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
