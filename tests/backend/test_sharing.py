"""Memory that two tensors share until one is written, and memory that two processes share."""

from multiprocessing.reduction import ForkingPickler

import pytest
import torch
import torch.multiprocessing

from tests.backend.process import in_new_process
from tests.support.memory import settle

MIB = 1 << 20


def test_a_lazy_clone_takes_memory_when_either_is_written():
    x = torch.ones(MIB, dtype=torch.uint8, device="vk")
    before = settle()
    clones = [x._lazy_clone(), x[1:]._lazy_clone()]
    assert (clones[0] + clones[1][0]).eq(2).all()
    assert torch.vk.memory_allocated() == before
    x.add_(1)
    clones[0][:2] = 7
    clones[1].mul_(5)  # The last keeps the memory.
    assert torch.vk.memory_allocated() == before + 2 * MIB
    assert [tensor[:3].tolist() for tensor in (x, *clones)] == [[2, 2, 2], [7, 7, 1], [5, 5, 5]]
    del clones
    assert torch.vk.memory_allocated() == before


def test_a_replay_does_not_write_a_lazy_clone():
    x = torch.zeros(4, device="vk")
    with torch.vk.graph(graph := torch.vk.Graph()):
        x.add_(1)
    clone = x._lazy_clone()
    graph.replay()
    assert (x.tolist(), clone.tolist()) == ([1] * 4, [0] * 4)


def test_a_lazy_clone_does_not_move_from_under_a_graph():
    x = torch.zeros(4, device="vk")
    clone = x._lazy_clone()
    with torch.vk.graph(graph := torch.vk.Graph()):
        result = clone + 1
    clone.add_(1)
    graph.replay()
    assert (result.tolist(), x.tolist()) == ([2] * 4, [0] * 4)


def test_a_lazy_clone_survives_a_lack_of_memory():
    def check():
        x = torch.ones(40 << 20, dtype=torch.uint8, device="vk")
        clone = x._lazy_clone()
        torch.vk.set_per_process_memory_fraction((60 << 20) / torch.vk.get_device_properties().total_memory)
        with pytest.raises(torch.OutOfMemoryError):
            clone.add_(1)
        torch.vk.set_per_process_memory_fraction(1.0)
        x.add_(2)
        assert (x[-1].item(), clone[-1].item()) == (3, 1)

    in_new_process(check, imports="pytest, torch, torch_vk")


def test_a_lazy_clone_is_copied_on_its_own_device():
    def check():
        x = torch.ones(2, device="vk:1")
        clone = x._lazy_clone().add_(1)
        assert (clone + x).tolist() == [3, 3]
        assert torch.vk.memory_allocated(0) == 0

    in_new_process(check, TORCH_VK_VISIBLE_DEVICES="0,0")


def needs_sharing():
    try:
        ForkingPickler.loads(ForkingPickler.dumps(torch.ones(1, device="vk")))
    except RuntimeError as error:
        assert "does not offer" in str(error)  # noqa: PT017
        pytest.skip("the driver shares no memory between processes")


def answer(questions, answers):
    model, rows, sparse, nothing = questions.get(timeout=120)
    rows.mul_(2)
    model.bias.detach().fill_(3)
    answers.put((model(sparse.to_dense()).detach(), rows, nothing))
    questions.get(timeout=120)  # As on the CPU, the sender must outlive the sending.


def test_another_process_reads_and_writes_the_same_memory():
    needs_sharing()
    context = torch.multiprocessing.get_context("spawn")
    questions, answers = context.Queue(), context.Queue()
    process = context.Process(target=answer, args=(questions, answers))
    process.start()
    model, table = torch.nn.Linear(2, 1).vk(), torch.arange(6.0).view(3, 2).vk()
    questions.put((model, table[1:], torch.eye(2).to_sparse().vk(), table[:0].clone()))
    result, rows, nothing = answers.get(timeout=120)
    questions.put(None)
    process.join()
    assert table.tolist() == [[0, 1], [4, 6], [8, 10]]
    assert torch.equal(result, model.weight.T + model.bias) and model.bias.item() == 3  # noqa: PT018
    assert rows.data_ptr() == table[1:].data_ptr()
    assert (nothing.device, nothing.shape) == (table.device, (0, 2))


def test_shared_memory_is_given_back():
    needs_sharing()
    settle()
    before = torch.vk.memory_reserved()
    for _ in range(20):
        assert ForkingPickler.loads(ForkingPickler.dumps(torch.ones(MIB, device="vk")))[-1] == 1
    assert torch.vk.memory_reserved() - before < 48 * MIB
    settle()
    assert torch.vk.memory_reserved() == before


def test_a_tensor_that_a_graph_uses_stays_where_it_is():
    x = torch.zeros(4, device="vk")
    with torch.vk.graph(graph := torch.vk.Graph()):
        x.add_(1)
    with pytest.raises(RuntimeError, match="a graph uses"):
        torch.multiprocessing.get_context("spawn").Queue().put(x)
    graph.replay()
    assert x.tolist() == [1] * 4
