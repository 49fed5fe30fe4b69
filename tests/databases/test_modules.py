"""Outputs, gradients and buffers of every module of `module_db`, in training and in evaluation."""

import random

import pytest
import torch
from torch import nn

from tests.databases import sample
from tests.support import assert_matches_cpu, needs_dtype
from tests.support.terms import largest

pytestmark = pytest.mark.filterwarnings("ignore")


def pytest_generate_tests(metafunc):
    from torch.testing._internal.common_modules import module_db  # Takes seconds to import.

    sample.parametrize(metafunc, {entry.name: entry for entry in module_db}, lambda entry: entry.dtypes, count=12)


def build(entry, case, dtype, training):
    module = entry.module_cls(*case.constructor_input.args, **case.constructor_input.kwargs).to(dtype).train(training)
    for part in module.modules():  # The devices draw different random numbers.
        if isinstance(part, nn.Dropout):
            part.p = 0.0
        elif isinstance(part, nn.MultiheadAttention | nn.RNNBase):
            part.dropout = 0.0
    if entry.is_lazy:
        module(*case.forward_input.args, **case.forward_input.kwargs)
    return module


def check_ctc(module, log_probs, *rest):
    """The gradient is an exponential of differences of log-likelihoods, so their absolute error is its relative one."""

    def gradient(device):
        leaf = log_probs.detach().to(device).requires_grad_()
        others = [value.to(device) if isinstance(value, torch.Tensor) else value for value in rest]
        return torch.autograd.grad(module(leaf, *others).sum(), leaf)[0].cpu()

    assert_matches_cpu(module, log_probs.detach(), *rest)
    loss = nn.CTCLoss(module.blank, "none", zero_infinity=True)(log_probs.detach(), *rest).abs().max()
    error = 4 * torch.finfo(log_probs.dtype).eps * float(loss)
    expected = gradient("cpu")
    torch.testing.assert_close(gradient("vk"), expected, rtol=error, atol=error * largest(expected), equal_nan=True)


def check(module, args, kwargs):
    if isinstance(module, nn.CTCLoss):
        return check_ctc(module, *args, **kwargs)
    # A packed sequence keeps its batch sizes on the CPU, so only its data is an argument.
    packed = args[0] if args and isinstance(args[0], nn.utils.rnn.PackedSequence) else None

    def call(parameters, buffers, args, kwargs):
        if packed is None:
            return torch.func.functional_call(module, (parameters, buffers), args, kwargs), buffers
        sequence = packed.to(args[0].device)._replace(data=args[0])
        output, state = torch.func.functional_call(module, parameters, (sequence, *args[1:]), kwargs)
        return output.data, state

    args = args if packed is None else (packed.data, *args[1:])
    parameters, buffers = dict(module.named_parameters()), dict(module.named_buffers())
    assert_matches_cpu(call, parameters, buffers, args, kwargs, sums=True, cancels=True)


def test_module(entry, dtype, request):
    needs_dtype(dtype)
    if dtype == torch.complex32:
        pytest.skip("the CPU has no such convolution to compare with")
    random.seed(0)
    for training in (True, False)[: 1 + entry.train_and_eval_differ]:
        cases = entry.module_inputs_func(entry, device="cpu", dtype=dtype, requires_grad=True, training=training)
        for case in sample.few(request, [case for case in cases if case.forward_input], 2):
            try:
                check(build(entry, case, dtype, training), case.forward_input.args, case.forward_input.kwargs)
            except Exception as error:
                error.add_note(f"on {case.desc!r} with training={training}")
                raise
