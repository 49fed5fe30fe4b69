import copy

import pytest
import torch
from torch import nn
from torch.nn.utils.rnn import pack_padded_sequence

from tests.support import assert_matches_cpu, noise


def check_module(module, run, *inputs):
    """Compares the results, and the gradients of the inputs and of every parameter."""

    def call(parameters, *inputs):
        return run(lambda *args: torch.func.functional_call(copy.deepcopy(module), parameters, args), *inputs)

    assert_matches_cpu(call, dict(module.named_parameters()), *inputs, sums=True)


@pytest.mark.parametrize(("bias", "dtype"), [(True, torch.float32), (False, torch.float32), (True, torch.bfloat16)])
@pytest.mark.parametrize("kind", [nn.LSTMCell, nn.GRUCell])
def test_cell_with_a_transposed_state(kind, bias, dtype):
    x, state = noise(9, 5, dtype=dtype).requires_grad_(), noise(37, 9, dtype=dtype).t().requires_grad_()

    def run(cell, x, state):
        return cell(x, (state, state * 2) if kind is nn.LSTMCell else state)

    check_module(kind(5, 37, bias=bias, dtype=dtype), run, x, state)


@pytest.mark.parametrize("used", [0, 1])
def test_lstm_cell_with_one_result_unused(used):
    check_module(nn.LSTMCell(5, 37), lambda cell, x: cell(x)[used], noise(9, 5).requires_grad_())


@pytest.mark.parametrize("packed", [False, True])
@pytest.mark.parametrize("kind", [nn.LSTM, nn.GRU])
def test_stacked_bidirectional_layers(kind, packed):
    def run(layers, x):
        if not packed:
            return layers(x)
        output, state = layers(pack_padded_sequence(x, [2, 4, 1], enforce_sorted=False))
        return output.data, state

    check_module(kind(5, 6, num_layers=2, bidirectional=True), run, noise(4, 3, 5).requires_grad_())


def test_mismatched_gates_are_refused():
    gates, state = torch.ones(2, 12, device="vk"), torch.ones(2, 4, device="vk")
    with pytest.raises(RuntimeError, match=r"lstm_cell: expected input_gates .* shape \[2, 16\]"):
        torch.ops.aten._thnn_fused_lstm_cell(gates, gates, state)
