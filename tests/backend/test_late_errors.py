"""A kernel's error is raised after its call has returned. It reaches its own thread, and damages nothing meanwhile."""

import copy
import gc
import io
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch import optim

from tests.backend.process import run_python
from tests.support import counting


def pick(index, device="vk"):
    return torch.ones(8, device=device)[torch.tensor([index]).to(device)]


def raises(index=999):
    return pytest.raises(IndexError, match=f"index {index} ")


@pytest.fixture
def worker():
    """Runs a function on another thread, which lives on."""
    with ThreadPoolExecutor(1) as pool:
        yield lambda function: pool.submit(function).result()


def test_an_error_reaches_its_own_thread_and_no_bystander(worker):
    x = torch.ones(8, device="vk")
    y = pick(999) * 2 * 3  # The bystander gets the memory of the temporaries.
    assert worker(lambda: (x + 1).sum().item()) == 16
    worker(torch.vk.synchronize)
    with raises():
        y.item()


def test_each_thread_gets_its_own_error(worker):
    ours, theirs = pick(100), worker(lambda: pick(200))
    with raises(100):
        ours.item()
    torch.vk.synchronize()
    with raises(200):
        worker(theirs.item)


@pytest.mark.parametrize("use", [lambda y: y.item(), lambda y: (y * 2).sum().item()])
def test_a_thread_that_uses_the_wrong_result_hears_of_it_too(worker, use):
    y = worker(lambda: pick(999) + 1)
    with raises():
        use(y)
    torch.vk.synchronize()
    with raises():
        worker(torch.vk.synchronize)


def test_the_error_of_a_thread_that_has_ended_goes_to_the_next_that_waits():
    thread = threading.Thread(target=pick, args=(999,))
    thread.start()
    thread.join()
    with raises():
        torch.vk.synchronize()


def test_an_error_in_a_backward_pass_goes_to_the_thread_that_called_it(worker):
    x = torch.ones(1, device="vk", requires_grad=True)
    y = x * 2
    y.register_hook(lambda gradient: gradient * pick(999))
    y.backward()
    worker(torch.vk.synchronize)
    with raises():
        x.grad.item()


def test_an_error_in_a_replay_goes_to_the_thread_that_replayed(worker):
    table, index, graph = torch.ones(8, device="vk"), torch.tensor([999]).to("vk"), torch.vk.Graph()
    with torch.vk.graph(graph):
        table[index]
    worker(graph.replay)
    torch.vk.synchronize()
    with raises():
        worker(torch.vk.synchronize)
    graph.replay()
    with raises():
        torch.vk.synchronize()


def test_exit_reports_an_error_that_nothing_raised():
    result = run_python("-c", "import torch, torch_vk; torch.ones(8).vk()[torch.tensor([999]).vk()]; print('end')")
    assert (result.returncode, result.stdout) == (1, "end\n")
    assert "index 999 is out of bounds" in result.stderr


@pytest.mark.parametrize("zipped", [True, False])
def test_a_save_raises_before_it_touches_its_file(tmp_path, zipped, worker):
    path, weights = tmp_path / "last.pt", torch.ones(3, device="vk")
    torch.save(weights, path)
    good, buffer = path.read_bytes(), io.BytesIO(path.read_bytes())
    for target in (path, buffer):
        pick(999)
        with raises():
            torch.save(weights * 2, target, _use_new_zipfile_serialization=zipped)
    assert path.read_bytes() == buffer.getvalue() == good

    pick(999)
    with raises():
        worker(lambda: torch.save(weights * 2, path, _use_new_zipfile_serialization=zipped))
    assert path.read_bytes() == good
    with raises():
        torch.vk.synchronize()


@pytest.mark.parametrize("zipped", [True, False])
def test_a_file_that_the_program_emptied_is_written_whole_before_the_error(tmp_path, zipped):
    pick(999)
    with raises(), open(tmp_path / "last.pt", "wb") as file:
        torch.save(torch.ones(3, device="vk"), file, _use_new_zipfile_serialization=zipped)
    assert torch.load(tmp_path / "last.pt").tolist() == [1, 1, 1]


class Replacing(optim.Optimizer):
    """Written in the old style: it replaces tensors, and counts in Python's numbers."""

    def __init__(self, parameters):
        super().__init__(parameters, {"steps": 0})

    def step(self, closure=None):
        loss = closure and closure()
        for group in self.param_groups:
            group["steps"] += 1
            for p in group["params"]:
                self.state[p]["sum"] = self.state[p].get("sum", 0) + p.grad
                p.data = p.data - self.state[p]["sum"] / (10 * group["steps"])
        return loss


class Counting(optim.Optimizer):
    def __init__(self, parameters):
        super().__init__(parameters, {})
        self.calls = 0

    @torch.no_grad()
    def step(self, closure=None):
        loss = closure and torch.enable_grad()(closure)()
        self.calls += 1
        for p in self.param_groups[0]["params"]:
            self.state[p]["step"] = self.state[p].get("step", 0) + 1
            p -= p.grad / (self.calls + self.state[p]["step"])
        return loss


OPTIMIZERS = {
    "sgd": lambda p: optim.SGD(p, 0.1, momentum=0.9, dampening=0.5, foreach=False),
    "sgd-foreach": lambda p: optim.SGD(p, 0.1, momentum=0.9, dampening=0.5, foreach=True),
    "sgd-fused": lambda p: optim.SGD(p, 0.1, momentum=0.9, dampening=0.5, fused=True),
    "adamw": lambda p: optim.AdamW(p, 0.1, foreach=False),
    "adamw-foreach": lambda p: optim.AdamW(p, 0.1, foreach=True),
    "adamw-fused": lambda p: optim.AdamW(p, 0.1, fused=True),
    "adagrad": lambda p: optim.Adagrad(p, 0.1, lr_decay=0.5),
    "nadam": lambda p: optim.NAdam(p, 0.1),
    "asgd": optim.ASGD,
    "adafactor": optim.Adafactor,
    "replacing": Replacing,
    "counting": Counting,
}


class Trainer:
    def __init__(self, make, device="vk", closure=False):
        torch.manual_seed(0)
        self.model = torch.nn.Sequential(torch.nn.Embedding(5, 4), torch.nn.Linear(4, 3)).to(device)
        self.optimizer, self.closure = make(list(self.model.parameters())), closure
        self.good, self.bad = torch.tensor([1, 2]).to(device), torch.tensor([1, 999]).to(device)

    def step(self, ids):
        def backward():
            self.optimizer.zero_grad()
            loss = self.model(ids).square().sum()
            loss.backward()
            return loss.detach()

        if self.closure:
            return self.optimizer.step(backward)
        backward()
        self.optimizer.step()

    def run(self, *batches):
        for ids in batches:
            self.step(ids)
        torch.vk.synchronize()

    def state(self):
        state = self.optimizer.state_dict()
        steps = [group.get("steps", 0) for group in state["param_groups"]]
        return copy.deepcopy([self.model.state_dict(), state["state"], steps])


def assert_same(ours, theirs, **options):
    torch.testing.assert_close(ours, theirs, check_device=False, **options)


@pytest.mark.parametrize("good_steps", [0, 2])
@pytest.mark.parametrize("closure", [False, True])
@pytest.mark.parametrize("name", OPTIMIZERS)
def test_no_step_is_applied_from_the_bad_one_until_the_error_is_raised(name, closure, good_steps):
    ours, cpu = Trainer(OPTIMIZERS[name], "vk", closure), Trainer(OPTIMIZERS[name], "cpu", closure)
    with raises():
        ours.run(*[ours.good] * good_steps, ours.bad, ours.good, ours.good)
    cpu.run(*[cpu.good] * good_steps)
    assert_same(ours.state(), cpu.state())
    for trainer in (ours, cpu):
        trainer.run(trainer.good, trainer.good)
    assert_same(ours.state(), cpu.state())


def test_a_step_gets_its_arguments_as_they_were_given():
    class Curious(optim.Optimizer):
        def step(self, model, closure):
            return model, closure(backward=False)

    model = torch.nn.Linear(2, 2, device="vk")
    assert Curious(model.parameters(), {}).step(model, closure=dict) == (model, {"backward": False})


def test_a_scaled_step_is_skipped():
    ours, scaler = Trainer(OPTIMIZERS["adamw-fused"]), torch.GradScaler("vk", init_scale=4)
    ours.run(ours.good)
    before = ours.state()
    with raises():
        scaler.scale(ours.model(ours.bad).sum()).backward()
        scaler.step(ours.optimizer)
        scaler.update()
        torch.vk.synchronize()
    assert_same(ours.state(), before, rtol=0, atol=0)


def test_an_optimizer_that_reads_its_loss_raises_before_it_moves():
    ours = Trainer(lambda p: optim.LBFGS(p, max_iter=2), closure=True)
    before = copy.deepcopy(ours.model.state_dict())
    with raises():
        ours.run(ours.bad)
    assert_same(ours.model.state_dict(), before, rtol=0, atol=0)


@pytest.mark.parametrize("name", ["sgd-fused", "adamw", "adamw-foreach", "counting"])
def test_a_guarded_step_does_not_wait(name):
    ours = Trainer(OPTIMIZERS[name])
    ours.run(ours.good)
    ours.model(ours.good).sum().backward()
    torch.vk.synchronize()
    ours.model(ours.good)
    with counting() as counts:
        ours.optimizer.step()
    assert counts["submits"] <= counts["dispatches"] // 32  # A wait would submit whatever there is.


def test_a_step_heeds_the_error_of_a_stream_that_it_waited_for():
    ours, side = Trainer(OPTIMIZERS["adamw-foreach"]), torch.vk.Stream()
    ours.run(ours.good)
    before = ours.state()
    with torch.vk.stream(side):
        ids = ours.good[ours.bad]
    torch.vk.current_stream().wait_stream(side)
    with raises():
        ours.run(ids)
    assert_same(ours.state(), before, rtol=0, atol=0)


def test_a_step_heeds_the_error_of_the_thread_that_prepared_its_batch(worker):
    ours = Trainer(OPTIMIZERS["adamw-foreach"])
    ours.run(ours.good)
    before = ours.state()
    with raises():
        ours.run(worker(lambda: ours.good[ours.bad]))
    assert_same(ours.state(), before, rtol=0, atol=0)
    ours.run(ours.good)
    assert ours.state()[1][0]["step"] == 2
    with raises():
        worker(torch.vk.synchronize)


def test_a_step_of_a_thread_that_has_ended_is_undone():
    ours = Trainer(OPTIMIZERS["adamw"])
    ours.run(ours.good)
    before, errors = ours.state(), []

    def step():
        try:
            ours.step(ours.bad)
        except IndexError as error:  # A quick device may be done before the step begins.
            errors.append(error)

    thread = threading.Thread(target=step)
    thread.start()
    thread.join()
    if not errors:
        with raises():
            torch.vk.synchronize()
    assert_same(ours.state(), before, rtol=0, atol=0)


def test_a_replayed_step_is_skipped():
    ours, graph = Trainer(lambda p: optim.AdamW(p, 0.1, fused=True, capturable=True)), torch.vk.Graph()
    ids = ours.good.clone()
    ours.run(ids)
    with torch.vk.graph(graph):
        ours.step(ids)
    graph.replay()
    before = ours.state()
    for batch in (ours.bad, ours.good):
        ids.copy_(batch)
        graph.replay()
    with raises():
        torch.vk.synchronize()
    assert_same(ours.state(), before, rtol=0, atol=0)
    graph.replay()
    assert ours.state()[1][0]["step"] == 3


def test_a_compiled_step_is_skipped():
    ours, cpu = Trainer(OPTIMIZERS["adamw-foreach"]), Trainer(OPTIMIZERS["adamw-foreach"], "cpu")
    ours.optimizer.step = torch.compile(ours.optimizer.step)
    with raises():
        ours.run(ours.good, ours.good, ours.bad)
    cpu.run(cpu.good, cpu.good)
    assert_same(ours.state(), cpu.state())


def test_the_guard_keeps_no_memory():
    ours = Trainer(OPTIMIZERS["adamw-foreach"])
    ours.step(ours.good)
    weight = ours.model[0].weight
    tensors = [weakref.ref(tensor) for tensor in (weight, ours.optimizer.state[weight]["exp_avg"])]
    del ours, weight
    gc.collect()
    assert [tensor() for tensor in tensors] == [None, None]
