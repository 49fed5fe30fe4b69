import copy

import pytest
import torch
from torch import nn
from torch.nn.utils.rnn import pack_padded_sequence

from tests.ops.recurrent.support import check_module
from tests.support import assert_close, counting, noise
from tests.support.memory import allocating_less_than

each_kind = pytest.mark.parametrize("kind", [nn.LSTM, nn.GRU])


def leaf(*shape):
    return noise(*shape).requires_grad_()


def states(kind, state):
    return (state, state.cos()) if kind is nn.LSTM else state


@each_kind
@pytest.mark.parametrize("lengths", [None, [2, 4, 1], [4, 4, 4], [1, 1, 1]], ids=str)
@pytest.mark.parametrize("options", [{"bidirectional": True}, {"bias": False, "batch_first": True}], ids=str)
def test_stacked_layers(kind, lengths, options):
    module = kind(5, 6, num_layers=2, **options)

    def run(layers, x, state):
        x = x.transpose(0, 1) if module.batch_first else x
        if lengths is None:
            return layers(x, states(kind, state))
        packed = pack_padded_sequence(x, lengths, module.batch_first, enforce_sorted=False)
        output, state = layers(packed, states(kind, state))
        return output.data, state

    check_module(module, run, leaf(4, 3, 5), leaf(2 + 2 * module.bidirectional, 3, 6))


@pytest.mark.parametrize("pick", [lambda y: y[0], lambda y: y[1][0], lambda y: y[1][1], lambda y: y[0].mul_(2)])
def test_one_result_is_used(pick):
    with torch.backends.mkldnn.flags(enabled=False, allow_tf32=None):  # Its output must not be written to.
        check_module(nn.LSTM(5, 6), lambda layers, x: pick(layers(x)), noise(4, 3, 5))


@each_kind
def test_a_second_derivative_where_the_state_depends_on_a_weight(kind):
    def penalty(layers, x):
        output = layers(x, states(kind, layers.weight_hh_l0[None, :3]))[0]
        slopes = torch.autograd.grad(output.square().sum(), [x, layers.weight_hh_l0], create_graph=True)
        return slopes, torch.autograd.grad(sum(each.square().sum() for each in slopes), [x, *layers.parameters()])

    layers, x = kind(5, 6), leaf(4, 3, 5)
    with torch.backends.mkldnn.flags(enabled=False, allow_tf32=None):
        expected = penalty(layers, x)
    torch.testing.assert_close(penalty(layers.vk(), x.vk()), expected, check_device=False, rtol=1e-4, atol=1e-4)


@each_kind
def test_a_batch_of_gradients(kind):
    layers, x, upstream = kind(5, 6).vk(), leaf(4, 3, 5).vk(), noise(2, 4, 3, 6).vk()
    output = layers(x)[0]
    each = [torch.autograd.grad(output, x, one, retain_graph=True)[0] for one in upstream]
    assert_close(torch.autograd.grad(output, x, upstream, is_grads_batched=True)[0], torch.stack(each).cpu())


@each_kind
def test_a_step_is_two_dispatches_each_way(kind):
    def dispatches(steps):
        x = noise(steps, 3, 8).vk()
        with counting() as counts:
            torch.autograd.grad(layers(x)[0].sum(), list(layers.parameters()))
        return counts["dispatches"]

    layers = kind(8, 8).vk()
    assert dispatches(12) - dispatches(7) == 5 * 4


@each_kind
@torch.inference_mode()
def test_inference_holds_the_gates_of_only_some_steps(kind):
    layers, x = kind(2, 8), noise(50, 1000, 2)
    expected, ours, x = layers(x)[0], copy.deepcopy(layers).vk(), x.vk()
    with allocating_less_than(4 * expected.nbytes):
        actual = ours(x)[0]
    assert_close(actual, expected, sums=True)


@each_kind
def test_autocast_lowers_the_layers(kind):
    layers, x = kind(8, 8), noise(4, 3, 8)
    expected = layers(x)[0]
    with torch.autocast("vk", torch.bfloat16):
        actual = layers.vk()(x.vk())[0]
    actual.sum().backward()
    assert (actual.dtype, layers.weight_hh_l0.grad.dtype) == (torch.bfloat16, torch.float32)
    torch.testing.assert_close(actual.float().cpu(), expected, rtol=0, atol=0.02)


def test_dropout_falls_between_layers_only():
    layers, x = nn.GRU(5, 6, num_layers=2, dropout=1), noise(4, 3, 5)
    check_module(layers, lambda layers, x: layers(x), x)


def test_a_weight_of_the_wrong_shape_is_refused():
    layers = nn.GRU(5, 6).vk()
    layers.bias_hh_l0 = nn.Parameter(layers.bias_hh_l0[:-1])
    with pytest.raises(RuntimeError, match="hidden_bias"):
        layers(noise(4, 3, 5).vk())
