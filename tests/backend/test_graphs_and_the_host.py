"""What eager code changes on the host between two steps is followed by a replay, or refused."""

import contextlib
import inspect
import threading

import numpy as np
import pytest
import torch
from torch import nn, optim


def capture_in_context(function):
    with torch.vk.graph(graph := torch.vk.Graph()):
        return graph, function()


def capture_by_methods(function, kind=torch.vk.Graph):
    graph = kind()
    graph.capture_begin()
    try:
        return graph, function()
    finally:
        graph.capture_end()


def capture_as_accelerator(function):
    if not hasattr(torch.accelerator, "Graph"):
        pytest.skip("came with PyTorch 2.12")
    return capture_by_methods(function, torch.accelerator.Graph)


@pytest.fixture(params=[capture_in_context, capture_by_methods, capture_as_accelerator], ids=lambda way: way.__name__)
def capture(request):
    yield request.param
    assert not torch.vk.is_current_stream_capturing()


def ones():
    return torch.ones(4, device="vk")


class ScaledGradient(torch.autograd.Function):
    @staticmethod
    def forward(context, x, scale):
        context.scale = scale
        return x.clone()

    @staticmethod
    def backward(context, gradient):
        return gradient * context.scale(), None


def gradient_scaled_by(scale):
    x = ones().requires_grad_()
    return torch.autograd.grad(ScaledGradient.apply(x, scale).sum(), x)[0]


def upload_as_list(host):
    torch._foreach_copy_([target := ones()], [host], non_blocking=True)
    return target


READS = {
    "operand": lambda host: ones() * host[1],
    "first operand": lambda host: host[1] * ones(),
    "list": lambda host: torch._foreach_mul([ones()], host[1])[0],
    "fill": lambda host: ones().fill_(host[1]),
    "item": lambda host: ones() * host[1].item(),
    "tolist": lambda host: ones() * host.tolist()[1],
    "numpy": lambda host: ones() * float(host.numpy()[1]),
    "upload": lambda host: host.vk(),
    "converting upload": lambda host: host.to("vk", torch.float16, non_blocking=True),
    "upload with gaps": lambda host: host[1::2].vk(),
    "list of uploads": upload_as_list,
    "array": lambda host: torch.tensor(host.numpy(), device="vk"),
    "computed": lambda host: ones() * host.sum(),
    "index": lambda host: torch.arange(9, device="vk")[host.long()],
    "backward": lambda host: gradient_scaled_by(lambda: host[1]),
}


@pytest.mark.parametrize("name", READS)
def test_a_cpu_tensor_must_keep_the_values_that_the_capture_read(name):
    host = torch.arange(2.0, 6.0)
    expected = READS[name](host)
    graph, result = capture_in_context(lambda: READS[name](host))
    host.numpy()[1] = 7  # Which no version counter sees.
    with pytest.raises(RuntimeError, match=r"has changed since.*on the device"):
        graph.replay()
    host[1] = 3
    graph.replay()
    assert torch.equal(result, expected)


@pytest.mark.parametrize("name", ["converting upload", "list of uploads"])
def test_an_upload_from_pinned_memory_is_followed(name):
    host = torch.ones(4).pin_memory()
    graph, result = capture_in_context(lambda: READS[name](host))
    host.fill_(3)
    graph.replay()
    assert result.tolist() == [3] * 4


def test_elements_that_the_capture_did_not_read_may_change(capture):
    host = torch.ones(3, 3)
    graph, result = capture(lambda: host[:, 0].vk() * host[1, 1] + torch.zeros_like(host, device="vk")[0])
    host[:, 2] = host[0, 1] = 5
    graph.replay()
    assert result.tolist() == [1] * 3
    host.data[2, 0] = 5
    with pytest.raises(RuntimeError, match="has changed since"):
        graph.replay()


def test_constants_may_be_made_on_the_host(capture):
    def step():
        mask = torch.full((4,), 2.0)
        mask[1:3] = torch.arange(2).cumsum(0)
        mask += nn.functional.dropout(torch.ones(4), training=False)
        table = torch.from_numpy(np.arange(4.0, dtype=np.float32)).mul(2).pin_memory()
        return torch.tensor([1, 2, 3, 4], device="vk") * mask.vk() + table.vk(non_blocking=True) * torch.tensor(0.5)

    graph, result = capture(step)
    graph.replay()
    graph.replay()
    assert torch.equal(result, step())


@pytest.mark.parametrize(
    "change", [lambda t: t.add_(1), lambda t: torch._foreach_mul_([t], 2), lambda t: t[1:].zero_()]
)
def test_a_capture_may_not_change_a_cpu_tensor(capture, change):
    count = torch.ones(2)
    with pytest.raises(RuntimeError, match=r"capture changed a CPU tensor.*on the device"):
        capture(lambda: (change(count), count.vk()))
    assert count.tolist() == [1, 1]


DRAWS = {
    "randn": lambda own: torch.randn(4).to("vk"),
    "own generator": lambda own: torch.rand(4, generator=own).to("vk"),
    "in place": lambda own: torch.empty(4).normal_().to("vk"),
    "nested": lambda own: nn.functional.dropout(torch.ones(4)).to("vk"),
    "branch": lambda own: ones() if torch.rand([]) < 0.5 else -ones(),
    "scalar": lambda own: ones() * torch.rand([]),
    "number": lambda own: ones() * torch.rand([]).item(),
    "pinned": lambda own: torch.rand([], pin_memory=True).vk(non_blocking=True),
    "like": lambda own: torch.randn_like(torch.ones(4)).vk(),
    "backward": lambda own: gradient_scaled_by(lambda: torch.rand([])),
}


@pytest.mark.parametrize("name", DRAWS)
def test_a_capture_may_not_draw_on_the_cpu(capture, name):
    own = torch.Generator()
    before = torch.get_rng_state(), own.get_state()
    with pytest.raises(RuntimeError, match=r'random numbers on the CPU.*device="vk"'):
        capture(lambda: DRAWS[name](own))
    assert all(map(torch.equal, before, (torch.get_rng_state(), own.get_state())))


def test_a_capture_may_toss_a_coin_that_decides_nothing(capture):
    """As transformers' LayerDrop does when it is turned off."""

    def step():
        torch.rand([])
        return -ones() if torch.rand([]) < 0.0 else ones()

    graph, result = capture(step)
    graph.replay()
    assert result.tolist() == [1] * 4


@pytest.mark.parametrize("convert", [torch.from_numpy, torch.tensor])
def test_a_capture_may_not_upload_what_numpy_draws(capture, convert):
    with pytest.raises(RuntimeError, match="NumPy drew"):
        capture(lambda: convert(np.random.randn(4)).float().vk())


class Training:
    def __init__(self, make_optimizer):
        self.weight = torch.linspace(1, 2, 6, device="vk").view(2, 3).clone().requires_grad_()
        self.optimizer = make_optimizer([self.weight])
        self.step()

    def loss(self):
        self.optimizer.zero_grad()
        loss = self.weight.square().sum()
        loss.backward()
        return loss.detach()

    def step(self):
        self.optimizer.step(self.loss)


OPTIONS = {"capturable": True, "lr_decay": 0.5, "max_iter": 1}


def optimizer_forms():
    for kind in vars(optim).values():
        if (
            isinstance(kind, type)
            and issubclass(kind, optim.Optimizer)
            and kind not in (optim.Optimizer, optim.SparseAdam)
        ):
            known = inspect.signature(kind).parameters
            options = {name: value for name, value in OPTIONS.items() if name in known}
            plain = {"foreach": False} if "foreach" in known else {}
            for form in [plain, *({name: True} for name in ("foreach", "fused") if name in known)]:
                name = next((name for name in form if form[name]), "plain")
                yield pytest.param(kind, options | form, id=f"{kind.__name__}-{name}")


@pytest.mark.parametrize(("kind", "options"), list(optimizer_forms()))
def test_each_optimizer_replays_as_it_steps_or_is_refused_and_unharmed(kind, options):
    eager, ours = (Training(lambda parameters: kind(parameters, lr=0.1, **options)) for _ in range(2))
    if kind.__name__ in ("Adafactor", "LBFGS") or (kind is optim.Adagrad and not options.get("fused")):
        with pytest.raises(RuntimeError, match="on the host"):
            capture_in_context(ours.step)
        again = ours.step
    else:
        again = capture_in_context(ours.step)[0].replay
    for _ in range(3):
        eager.step()
        again()
    torch.testing.assert_close(ours.weight, eager.weight, rtol=0, atol=0)


@pytest.mark.parametrize("foreach", [False, True])
def test_replays_count_the_steps_of_adagrad_without_a_decay(capture, foreach):
    eager, ours = (Training(lambda parameters: optim.Adagrad(parameters, 0.1, foreach=foreach)) for _ in range(2))
    with pytest.raises(RuntimeError, match="drew random"):
        capture(lambda: (ours.step(), torch.randn(2)))
    graph, _ = capture(lambda: (ours.step(), ours.step()))
    for _ in range(2):
        graph.replay()
        ours.step()
        for _ in range(3):
            eager.step()
    torch.testing.assert_close(*[(each.weight, each.optimizer.state[each.weight]) for each in (ours, eager)])


def fused_adam(lr):
    return lambda parameters: optim.AdamW(parameters, lr, fused=True, capturable=True)


CHANGES = {
    "'lr'": lambda optimizer: optim.lr_scheduler.ExponentialLR(optimizer, 0.5).step(),
    "'betas'": lambda optimizer: optimizer.param_groups[0].update(betas=(0.5, 0.999)),
    "'weight_decay'": lambda optimizer: optimizer.param_groups[0].update(weight_decay=0.5),
    "parameter groups": lambda optimizer: optimizer.add_param_group({"params": [ones()]}),
    "state of AdamW": lambda optimizer: optimizer.load_state_dict(optimizer.state_dict()),
}


@pytest.mark.filterwarnings("ignore:Detected call of")
@pytest.mark.parametrize("name", CHANGES)
def test_a_replay_is_refused_once_its_optimizer_has_changed(capture, name):
    training = Training(fused_adam(0.1))
    graph, _ = capture(training.step)
    training.optimizer.param_groups[0].update(lr=0.05 * 2, betas=[0.9, 0.999], name="same values")
    graph.replay()
    CHANGES[name](training.optimizer)
    before = training.weight.clone()
    with pytest.raises(RuntimeError, match=f"{name}.*Capture the graph again"):
        graph.replay()
    assert torch.equal(training.weight, before)


@pytest.mark.filterwarnings("ignore:Detected call of")
@pytest.mark.parametrize("device", ["vk", "cpu"])
@pytest.mark.parametrize("make", [fused_adam, lambda lr: lambda parameters: optim.SGD(parameters, lr, fused=True)])
def test_a_scheduled_rate_is_followed_on_the_device_and_refused_on_the_cpu(device, make):
    eager, ours = (Training(make(torch.tensor(0.1, device=device))) for _ in range(2))
    schedulers = [optim.lr_scheduler.StepLR(each.optimizer, 2, 0.5) for each in (eager, ours)]
    graph, _ = capture_in_context(ours.step)
    with pytest.raises(RuntimeError, match="CPU scalar") if device == "cpu" else contextlib.nullcontext():
        for _ in range(5):
            graph.replay()
            eager.step()
            for scheduler in schedulers:
                scheduler.step()
    assert torch.equal(ours.weight, eager.weight)


def test_a_capture_may_not_change_a_rate_on_the_host(capture):
    training = Training(lambda parameters: optim.SGD(parameters, 0.1))

    def decay_and_step():
        training.optimizer.param_groups[0]["lr"] *= 0.5
        training.step()

    with pytest.raises(RuntimeError, match="capture changed 'lr'"):
        capture(decay_and_step)
    training = Training(fused_adam(torch.tensor(0.1, device="vk")))
    scheduler = optim.lr_scheduler.StepLR(training.optimizer, 2)
    with pytest.raises(RuntimeError, match=r"StepLR counts.*between replays"):
        capture(lambda: (training.step(), scheduler.step()))


@pytest.mark.filterwarnings("ignore:Detected call of")
def test_an_exponential_schedule_can_be_captured_if_the_rate_is_on_the_device(capture):
    def scheduler(rate):
        return optim.lr_scheduler.ExponentialLR(optim.SGD([ones()], rate), 0.5)

    with pytest.raises(RuntimeError, match="between replays"):
        capture(scheduler(1.0).step)
    graph, _ = capture(scheduler(rate := torch.ones((), device="vk")).step)
    graph.replay()
    graph.replay()
    assert rate.item() == 0.25


class Homemade(optim.Optimizer):
    def __init__(self, parameters, advance):
        super().__init__(parameters, {"lr": 0.1, "count": 0})
        self.advance, self.count = advance, 0

    def step(self, closure):
        closure()
        group = self.param_groups[0]
        state = self.state[group["params"][0]]
        state.update({"count": 0, "average": ones()} | state)
        self.advance(self, group, state)


ADVANCES = {
    "changes 'count' on the host": lambda self, group, state: state.update(count=state["count"] + 1),
    "'count' on the host": lambda self, group, state: setattr(self, "count", self.count + 1),
    "'count' in the param_groups": lambda self, group, state: group.update(count=group["count"] + 1),
    "replaces the tensor 'average'": lambda self, group, state: state.update(average=state["average"] * 2),
}


@pytest.mark.parametrize("message", ADVANCES)
def test_an_optimizer_that_advances_in_python_is_refused(message):
    training = Training(lambda parameters: Homemade(parameters, ADVANCES[message]))
    before = dict(training.optimizer.state[training.weight])
    with pytest.raises(RuntimeError, match=message):
        capture_in_context(training.step)
    assert all(value is before[key] for key, value in training.optimizer.state[training.weight].items())


def in_thread(function):
    results = []
    thread = threading.Thread(target=lambda: results.append(function()))
    thread.start()
    thread.join()
    return results[0]


def test_what_another_thread_does_on_the_host_is_its_own_affair(capture):
    training, count = Training(optim.Adam), torch.zeros(())
    scheduler = optim.lr_scheduler.StepLR(training.optimizer, 1)

    def work():
        training.step()
        scheduler.step()
        count.add_(torch.rand([]) + np.random.rand() + 1)

    graph, result = capture(lambda: (in_thread(work), ones() + torch.tensor(1.0))[1])
    work()
    graph.replay()
    assert (result.tolist(), count > 2) == ([2] * 4, True)


def test_a_graph_shares_no_cast_weights_with_eager_code(capture):
    weight, x = torch.ones(4, 4, device="vk", requires_grad=True), ones()

    def product():
        with torch.autocast("vk", torch.bfloat16):
            return nn.functional.linear(x, weight).detach()

    with torch.autocast("vk", torch.bfloat16):
        graph, (result, meanwhile) = capture(lambda: (product(), in_thread(product)))
        assert product().tolist() == meanwhile.tolist() == [4] * 4
        later, later_result = capture(product)
    weight.detach().mul_(2)
    graph.replay()
    later.replay()
    assert result.tolist() == later_result.tolist() == [8] * 4
