import pytest
import torch

from tests.support.memory import settle


def _optimizer():
    weight = torch.ones(2, device="vk", requires_grad=True)
    weight.grad = torch.ones_like(weight)
    return torch.optim.SGD([weight], lr=0.1)


def list_optimizers_for_captures():
    optimizer = _optimizer()

    def decay_and_step():
        optimizer.param_groups[0]["lr"] /= 2
        optimizer.step()

    with pytest.raises(RuntimeError, match="changed 'lr'"), torch.vk.graph(torch.vk.Graph()):
        decay_and_step()


def refuse_schedulers_in_captures():
    optimizer = _optimizer()
    scheduler = torch.optim.lr_scheduler.StepLR(optimizer, 5)
    optimizer.step()
    with pytest.raises(RuntimeError, match="between replays"), torch.vk.graph(torch.vk.Graph()):
        scheduler.step()


def check_accelerator_graphs():
    optimizer = _optimizer()
    with (graph := torch.accelerator.Graph()):
        optimizer.step()
    optimizer.param_groups[0]["lr"] /= 2
    with pytest.raises(RuntimeError, match="'lr' has changed"):
        graph.replay()


def free_captures_on_compiler_reset():
    from torch_vk._inductor.replay import Replayer, Signature

    torch.compiler.reset()  # Earlier tests leave captures too.
    compiled = Replayer(lambda inputs: [inputs[0] + 1], Signature(0, False, mutated=(), unbounded=(), dynamic=()))
    x = torch.ones(2, device="vk")
    before = settle()
    for _ in range(2):
        compiled([x])
    torch.compiler.reset()
    assert torch.vk.memory_allocated() == before


def compile_within_captures():
    x = torch.ones(2, device="vk")
    with torch.vk.graph(graph := torch.vk.Graph()):
        y = torch.compile(lambda x: x + 1, backend="eager")(x)
    graph.replay()
    assert y.tolist() == [2, 2]
