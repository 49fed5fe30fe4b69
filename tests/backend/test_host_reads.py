"""The host never follows a pointer to the device's memory: each call that would gives a result or an error."""

import io
import os
import pickle
import struct
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn

from tests.backend.process import run_python
from tests.support import assert_close, assert_matches_cpu, counting, noise


@pytest.mark.skipif(not hasattr(os, "fork"), reason="the search replaces a worker that has crashed by forking")
def test_no_operator_reads_a_tensor_on_the_host():
    result = run_python(str(Path(__file__).with_name("host_reads.py")))
    assert result.returncode == 0, result.stderr[-2000:]
    *faults, total = result.stdout.splitlines()
    assert not faults
    assert int(total.removeprefix("calls: ")) > 10_000


@pytest.mark.parametrize("kind", ["lstm", "gru", "rnn_tanh", "rnn_relu"])
def test_the_batch_sizes_of_a_packed_sequence_may_be_on_the_device(kind):
    def run(data, batch_sizes, state, weights):
        states = [state, state] if kind == "lstm" else state
        return getattr(torch, kind)(data, batch_sizes, states, weights, True, 1, 0.0, False, False)

    layer = {"lstm": nn.LSTM, "gru": nn.GRU}.get(kind, nn.RNN)(3, 4)
    assert_matches_cpu(run, noise(6, 3), torch.tensor([2, 2, 1, 1]), noise(1, 2, 4), [*layer.parameters()], sums=True)


@pytest.mark.filterwarnings("ignore:The PyTorch API of nested tensors")
def test_a_shape_may_be_on_the_device():
    assert_matches_cpu(torch._reshape_from_tensor, noise(6).requires_grad_(), torch.tensor([2, 3]))
    assert_matches_cpu(
        lambda padded, sizes: torch._nested_from_padded(padded, sizes).to_padded_tensor(0.0),
        noise(2, 3, 1),
        torch.tensor([[3, 1], [2, 1]]),
    )


def test_a_range_without_a_step():
    assert_matches_cpu(lambda out: torch.ops.aten.range.out_(2, 6, out=out), torch.empty(5))


@pytest.mark.filterwarnings("ignore:The operator .* ran on the CPU", "ignore:FOUND weight out of range")
@pytest.mark.parametrize(
    "call",
    [
        lambda x: torch.choose_qparams_optimized(x.flatten(), 6, 10, 0.16, 4),
        lambda x: torch._rowwise_prune(x, x[:, 0] > 0, torch.int32),
        lambda x: torch._saturate_weight_to_fp16(x * 1e6),
        lambda x: torch._grid_sampler_2d_cpu_fallback(x[None, None], x.view(1, 1, 3, 2), 0, 0, False),
        lambda x: torch._sobol_engine_initialize_state_(x.new_zeros(2, 30, dtype=torch.long), 2),
    ],
)
def test_a_kernel_for_the_cpu_is_a_fallback(call):
    x = noise(2, 3)
    with pytest.raises(NotImplementedError, match="PYTORCH_ENABLE_VK_FALLBACK"):
        call(x.to("vk"))
    with torch.vk.set_fallback_enabled(True), counting() as counts:
        actual = call(x.to("vk"))
    assert counts["fallbacks"] == 1
    torch.testing.assert_close(actual, call(x), check_device=False)


@pytest.mark.parametrize(
    "call",
    [
        lambda x: x.numpy(),
        np.asarray,
        np.from_dlpack,
        lambda x: x.apply_(abs),
        lambda x: x.map_(x, max),
        lambda x: x.cpu().map_(x, max),
        lambda x: x.cpu().map2_(x.cpu(), x, max),
        lambda x: x.untyped_storage()._share_fd_cpu_(),
        lambda x: torch.empty(0).set_(x.untyped_storage()),
        lambda x: torch.Generator().set_state(torch.get_rng_state().to(x.device)),
        lambda x: torch.tensor_split(x, x.long()),
        lambda x: nn.utils.rnn.pack_padded_sequence(x.view(3, 1, 2), x[3:4].long()),
        lambda x: torch.histogram(x.cpu(), x.cpu(), weight=x),
        lambda x: torch.histogram(x.cpu(), x),
        lambda x: torch.ops.aten.convolution_backward(
            x.view(1, 1, 6), torch.ones(1, 1, 6), torch.ones(1, 1, 1), None, [1], [0], [1], False, [0], 1, [True] * 3
        ),
    ],
)
def test_what_needs_the_hosts_memory_is_an_error(call):
    with pytest.raises((RuntimeError, TypeError, BufferError), match=r"(?i)cpu|device|ByteTensor|got vk"):
        call(torch.arange(6.0, device="vk"))


def test_a_storage_is_read_and_written_through_copies():
    expected = torch.arange(8, dtype=torch.uint8)
    x = expected.to("vk")
    storage, file = x.untyped_storage(), io.BytesIO()
    assert storage.tolist() == list(storage) == list(bytes(storage)) == expected.tolist()
    assert pickle.loads(pickle.dumps(x)).tolist() == expected.tolist()
    storage._write_file(file, False, True, 1)
    assert file.getvalue() == struct.pack("<q", 8) + bytes(range(8))
    storage.fill_(9)
    storage._set_from_file(io.BytesIO(file.getvalue()), None, False, 1)
    storage[2] = expected[2] = 7
    assert_close(x, expected)
