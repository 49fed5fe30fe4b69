import pytest
import torch
from torch import nn

from tests.ops.recurrent.support import check_module
from tests.support import noise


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


def test_mismatched_gates_are_refused():
    gates, state = torch.ones(2, 12, device="vk"), torch.ones(2, 4, device="vk")
    with pytest.raises(RuntimeError, match=r"lstm_cell: expected input_gates .* shape \[2, 16\]"):
        torch.ops.aten._thnn_fused_lstm_cell(gates, gates, state)
