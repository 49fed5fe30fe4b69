"""Which overlaps cost a copy, and those that need more than one output and its inputs."""

import pytest
import torch
import torch.nn.functional as F

from tests.support import assert_close, assert_matches_cpu, counting, noise

HARMLESS = {
    "the same view": lambda x, y: x.mul_(x.view_as(x)),
    "the same view with gaps": lambda x, y: x[:, ::2].add_(x[:, ::2]),
    "the same view as a later operand": lambda x, y: torch.sub(y, x, out=x),
    "the same view in where": lambda x, y, mask=None: torch.where(mask[:, ::2], y[:, ::2], x[:, ::2], out=x[:, ::2]),
    "a product's own addend": lambda x, y: x.addmm_(y, y),
    "an outer product's own addend": lambda x, y: x.addr_(y[0], y[1]),
    "the addend as out": lambda x, y: torch.addmm(x[:], y, y, out=x),
    "a product beside its operand": lambda x, y: torch.mm(x[:, :16], y[:16, :16], out=x[:, 16:]),
    "halves": lambda x, y: x[:16].copy_(x[16:]),
    "halves of rows": lambda x, y: x[:, :16].add_(x[:, 16:]),
    "even and odd elements": lambda x, y: x[:, ::2].sub_(x[:, 1::2]),
    "even and odd rows": lambda x, y: x[::2].copy_(x[1::2]),
    "a column and the rest": lambda x, y: x[:, 1:].mul_(x[:, :1]),
    "real and imaginary parts": lambda x, y: x.view(torch.cfloat).real.add_(x.view(torch.cfloat).imag),
    "a list of halves": lambda x, y: torch._foreach_add_([x[:8], x[8:16]], [x[16:24], x[24:]]),
}


@pytest.mark.parametrize("name", HARMLESS)
def test_a_harmless_overlap_costs_no_copy(name):
    x, y, call = noise(32, 32), noise(32, 32), HARMLESS[name]
    masks = [y > 0] if "where" in name else []
    operands = [t.to("vk") for t in (x, y, *masks)]
    with counting() as counts:
        call(*operands)
    call(x, y, *masks)
    assert counts["dispatches"] == 1
    assert_close(operands[0], x, sums=True)


@pytest.mark.parametrize(
    "call",
    [
        lambda x: x.add_(x.t()),
        lambda x: x.sub_(x[0]),
        lambda x: x[1:].copy_(x[:-1]),
        lambda x: torch.cat([x[:2], x[2:]], out=x),
        lambda x: torch.index_select(x, 0, torch.arange(4, device=x.device), out=x),
        lambda x: x[:1].expand(4, 4).add_(x.clone()),
    ],
)
@pytest.mark.parametrize("device", ["cpu", "vk"])
def test_atens_errors_stand(call, device):
    with pytest.raises(RuntimeError, match="single memory location"):
        call(torch.ones(4, 4, device=device))


def test_a_graph_replays_the_copy():
    expected = torch.arange(6000.0).view(2, 3000)
    x, graph = expected.to("vk"), torch.vk.Graph()
    with torch.vk.graph(graph):
        x[:, 1:] = x[:, :-1]
        x[:, 1:] += x[:, :-1]
    for _ in range(2):
        graph.replay()
        expected[:, 1:] = expected[:, :-1].clone()
        expected[:, 1:] += expected[:, :-1].clone()
    assert_close(x, expected, exact=True)


def test_overlapping_windows_are_read_first():
    x = torch.zeros(5000, device="vk")
    x.unfold(0, 3, 1).add_(1)
    assert_close(x, torch.ones(5000))


def test_the_last_slice_of_overlapping_windows_stays():
    x, values = torch.zeros(5001, device="vk"), noise(5000, 2)
    x.unfold(0, 2, 1).copy_(values.to("vk"))
    assert_close(x, torch.cat([values[:1, 0], values[:, 1]]))


@pytest.mark.filterwarnings("ignore:An output with one or more elements was resized")
@pytest.mark.parametrize("function", [torch.sum, torch.nansum, torch.amax, torch.std, torch.logsumexp])
def test_an_input_that_is_resized_as_the_output_is_read_first(function):
    expected = noise(40, 50)
    x = expected.to("vk")
    assert function(x, 0, out=x) is x
    assert_close(x, function(expected, 0), sums=True)


@pytest.mark.parametrize("function", [torch.sum, torch.nansum])
def test_an_empty_output_may_grow_into_its_input(function):
    expected = noise(5000, 4)
    x = expected.to("vk")
    assert_close(function(x, 1, out=x.view(-1)[4000:4000]), function(expected, 1), sums=True)


@pytest.mark.filterwarnings("ignore:An output with one or more elements was resized")
def test_an_output_of_the_wrong_size_that_grows_into_its_input_is_an_error():
    x = torch.ones(100, 4, device="vk")
    with pytest.raises(RuntimeError, match="single memory location"):
        torch.nansum(x[1:], 1, out=x[0])


def test_of_two_outputs_that_overlap_the_later_stays():
    expected, out = noise(5000, 4), torch.empty(6000, device="vk")
    torch.aminmax(expected.to("vk"), dim=1, out=(out[1000:], out[:5000]))
    assert_close(out, torch.cat([expected.amax(1), expected.amin(1)[4000:]]))


def test_batch_norm_reads_its_input_before_it_updates_the_statistics():
    values = noise(300, 8)
    x, variance = values.to("vk"), torch.ones(8)
    actual = F.batch_norm(x, x[5], variance.to("vk"), training=True)
    assert_close(actual, F.batch_norm(values.clone(), values[5], variance, training=True), sums=True)
    assert_close(x, values, sums=True)


def test_a_list_of_outputs_may_overlap_the_input():
    x = torch.arange(6000.0, device="vk")
    torch.split_with_sizes_copy(x, [3000, 3000], out=[x[3000:], x[:3000]])
    assert_close(x, torch.arange(6000.0).roll(3000))


def sgd(parameters, gradients, buffers=(), rate=0.5):
    options = {"weight_decay": 0.0, "dampening": 0.0, "nesterov": False, "maximize": False, "is_first_step": False}
    torch._fused_sgd_(parameters, gradients, buffers, momentum=0.5 if buffers else 0.0, lr=rate, **options)


def test_a_fused_optimizer_reads_gradients_and_its_rate_first():
    expected = noise(3, 5000)
    x = expected.to("vk")
    sgd([x[1], x[2]], [x.view(-1)[2000:7000], x[1]], rate=x[1, 0])
    expected[1:] -= expected[1, 0] * torch.stack([expected.view(-1)[2000:7000], expected[1]])
    assert_close(x, expected)


def test_a_parameter_that_is_listed_twice_is_stepped_twice():
    def step(x, gradients):
        sgd([x, x], list(gradients))
        return x

    assert_matches_cpu(step, noise(5000), noise(2, 5000))


def test_a_parameter_may_not_overlap_its_own_state():
    x = torch.ones(8, device="vk")
    with pytest.raises(RuntimeError, match="single memory location"):
        sgd([x[:4]], [x[4:]], [x[2:6]])


def test_a_gradient_that_is_listed_twice_is_unscaled_twice():
    def unscale(x, found_inf, inverse_scale):
        torch._amp_foreach_non_finite_check_and_unscale_([x, x], found_inf, inverse_scale)
        return x

    assert_matches_cpu(unscale, noise(5000), torch.zeros(1), torch.tensor([0.5]))
