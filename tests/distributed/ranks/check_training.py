"""Two ranks, each on half of every batch, against one CPU process on the whole."""

import copy
import gc
import weakref

import pytest
import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from torch import nn
from torch.distributed.algorithms.ddp_comm_hooks import default_hooks
from torch.distributed.checkpoint.state_dict import (
    StateDictOptions,
    get_model_state_dict,
    get_state_dict,
    set_state_dict,
)
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import CPUOffloadPolicy, MixedPrecisionPolicy, fully_shard
from torch.distributed.tensor import Replicate, Shard, distribute_tensor
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module
from torch.nn.parallel import DistributedDataParallel


def make_model():
    """Odd sizes, so that shards are padded."""
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(5, 7), nn.Tanh(), nn.Linear(7, 7), nn.Tanh(), nn.Linear(7, 3))


def make_optimizer(model):
    return torch.optim.AdamW(model.parameters(), lr=0.01)


def train(model, optimizer, steps, rank=None):
    for step in steps:
        batch = torch.randn(8, 8, generator=torch.Generator().manual_seed(step))
        batch = batch if rank is None else batch.chunk(2)[rank].vk()
        nn.functional.mse_loss(model(batch[:, :5]).float(), batch[:, 5:]).backward()
        nn.utils.clip_grad_norm_(model.parameters(), 0.5)
        optimizer.step()
        optimizer.zero_grad()
    return model


def assert_trained(model, steps):
    reference = make_model()
    expected = train(reference, make_optimizer(reference), range(steps)).state_dict()
    actual = get_model_state_dict(model, options=StateDictOptions(full_state_dict=True))
    torch.testing.assert_close(actual, expected, check_device=False)


def replicated(**options):
    model = make_model().vk()
    with torch.no_grad():
        model[0].weight += dist.get_rank()  # DDP starts from rank 0's.
    return DistributedDataParallel(model, **options)


def sharded(**options):
    model = make_model()
    for module in (model[0], model[2], model):
        fully_shard(module, **options)
    return model


PARALLELISMS = {
    "ddp": replicated,
    "ddp_with_device_ids": lambda: replicated(device_ids=[dist.get_rank()], gradient_as_bucket_view=True),
    "ddp_finding_unused": lambda: replicated(find_unused_parameters=True, bucket_cap_mb=1e-4),
    "ddp_static": lambda: replicated(static_graph=True),
    "fsdp": sharded,
    "fsdp_offloaded": lambda: sharded(offload_policy=CPUOffloadPolicy()),
    "hsdp": lambda: sharded(mesh=init_device_mesh("vk", (2, 1), mesh_dim_names=("replicate", "shard"))),
}


@pytest.mark.parametrize("name", PARALLELISMS)
def test_two_ranks_reach_the_weights_of_one_cpu(rank, name):
    model = PARALLELISMS[name]()
    assert_trained(train(model, make_optimizer(model), range(4), rank), 4)


def test_a_destroyed_group_outlives_ddps_reducer():
    """Otherwise the reducer would join Gloo's threads while it holds the GIL, which they may need."""
    group = dist.new_group()
    reducer, survivor = replicated(process_group=group).reducer, weakref.ref(group)
    dist.destroy_process_group(group)
    del group
    gc.collect()
    assert survivor() is not None
    del reducer
    assert survivor() is None


def test_fsdp_computes_in_bfloat16_on_the_device(rank):
    model, seen = sharded(mp_policy=MixedPrecisionPolicy(torch.bfloat16, torch.float32)), set()
    model[1].register_forward_hook(lambda module, inputs, output: seen.add((output.device, output.dtype)))
    model.set_gradient_divide_factor(4)
    reference, batch = make_model(), torch.randn(8, 5)
    (reference(batch).sum() / 4).backward()
    model(batch.chunk(2)[rank].vk()).sum().backward()
    assert seen == {(torch.device("vk", rank), torch.bfloat16)}
    # Three layers, each rounded to 8 bits.
    torch.testing.assert_close(model[4].weight.grad.full_tensor().cpu(), reference[4].weight.grad, atol=0.02, rtol=0.02)


def test_ddp_reduces_a_bucket_while_the_backward_pass_runs(rank):
    model, futures, finished = replicated(bucket_cap_mb=1e-4), [], []

    def reduce(_, bucket):
        futures.append(default_hooks.allreduce_hook(None, bucket))
        return futures[-1]

    def wait_in_the_backward_pass(module, inputs, output):
        output.register_hook(lambda _: finished.extend(future.wait() for future in futures))

    model.register_comm_hook(None, reduce)
    optimizer = make_optimizer(model)
    train(model, optimizer, range(2), rank)  # DDP forms its buckets from the first step.
    futures.clear()
    model.module[0].register_forward_hook(wait_in_the_backward_pass)
    train(model, optimizer, [2], rank)
    assert 0 < len(finished) < len(futures)
    assert_trained(model, 3)


def test_ddp_sends_gradients_in_float16(rank):
    model, reference, batch = replicated(), make_model(), torch.randn(8, 5)
    model.register_comm_hook(None, default_hooks.fp16_compress_hook)
    model(batch.chunk(2)[rank].vk()).mean().backward()
    reference(batch).mean().backward()
    torch.testing.assert_close(model.module[4].weight.grad.cpu(), reference[4].weight.grad, atol=2**-11, rtol=0)


@pytest.mark.parametrize(("before", "after"), [(sharded, replicated), (replicated, sharded)])
def test_a_checkpoint_resumes_under_another_parallelism(rank, shared_folder, before, after):
    def start(parallelize):
        model = parallelize()
        return model, make_optimizer(model)

    def state_of(model, optimizer):
        return dict(zip(("model_state_dict", "optim_state_dict"), get_state_dict(model, optimizer), strict=True))

    first, second = start(before), start(after)
    train(*first, range(2), rank)
    if before is sharded:
        dcp.async_save(state_of(*first), checkpoint_id=shared_folder).result()
    else:
        dcp.save(state_of(*first), checkpoint_id=shared_folder)
    state = state_of(*second)
    dcp.load(state, checkpoint_id=shared_folder)
    set_state_dict(*second, **state)
    assert_trained(train(*second, range(2, 4), rank), 4)


def test_a_checkpoint_is_saved_beside_cuda(shared_folder, monkeypatch):
    monkeypatch.setattr(dcp.filesystem, "_get_available_device_type", lambda: "cuda")
    loaded = {"x": torch.zeros(3).vk()}
    dcp.save({"x": torch.ones(3).vk()}, checkpoint_id=shared_folder)
    dcp.load(loaded, checkpoint_id=shared_folder)
    assert loaded["x"].tolist() == [1] * 3


def test_dtensors_redistribute_and_multiply():
    mesh, a, b = init_device_mesh("vk", (2,)), torch.randn(5, 6), torch.randn(6, 4)
    rows = distribute_tensor(a, mesh, [Shard(0)])
    columns = rows.redistribute(placements=[Shard(1)])
    assert torch.equal(columns.to_local().cpu(), a.chunk(2, 1)[dist.get_rank()])
    partial = columns @ distribute_tensor(b, mesh, [Shard(0)])
    for placement in (Replicate(), Shard(1)):
        torch.testing.assert_close(partial.redistribute(placements=[placement]).full_tensor().cpu(), a @ b)


def test_a_sharded_model_draws_different_shards_from_one_seed():
    with torch.device("meta"):
        layer = fully_shard(nn.Linear(6, 4))
    layer.to_empty(device="vk").reset_parameters()
    assert layer.weight.full_tensor().cpu().unique().numel() == 24


def test_tensor_parallel_layers():
    reference, batch = nn.Sequential(nn.Linear(4, 6), nn.Tanh(), nn.Linear(6, 3)), torch.randn(2, 4)
    plan = {"0": ColwiseParallel(), "2": RowwiseParallel()}
    model = parallelize_module(copy.deepcopy(reference), init_device_mesh("vk", (2,)), plan)
    model(batch.vk()).square().sum().backward()
    reference(batch).square().sum().backward()
    torch.testing.assert_close(model[0].weight.grad.full_tensor().cpu(), reference[0].weight.grad)


@pytest.mark.parametrize(
    ("dtype", "layout", "affine"),
    [(torch.float32, torch.contiguous_format, True), (torch.float16, torch.channels_last, False)],
)
def test_batch_norm_shares_its_statistics(rank, dtype, layout, affine):
    reference, (batch, gradient) = nn.BatchNorm2d(3, affine=affine), (torch.randn(2, 6, 3, 2, 2) + 3).to(dtype).float()
    for parameter in reference.parameters():
        nn.init.normal_(parameter)
    layer = nn.SyncBatchNorm.convert_sync_batchnorm(copy.deepcopy(reference)).vk()
    share = [slice(0, 2), slice(2, 6)][rank]
    mine = batch[share].to("vk", dtype, memory_format=layout).requires_grad_()
    actual, expected = layer(mine), reference(batch.requires_grad_())
    actual.backward(gradient[share].to("vk", dtype))
    expected.backward(gradient)
    for parameter in layer.parameters():
        dist.all_reduce(parameter.grad)
    torch.testing.assert_close(
        [actual, mine.grad, *(parameter.grad for parameter in layer.parameters()), *layer.buffers()],
        [
            expected[share].to(dtype),
            batch.grad[share].to(dtype),
            *(parameter.grad for parameter in reference.parameters()),
            *reference.buffers(),
        ],
        check_device=False,
    )
