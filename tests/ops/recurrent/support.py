import copy

import torch

from tests.support import assert_matches_cpu


def check_module(module, run, *inputs):
    """Compares the results, and the gradients of the inputs and of every parameter."""

    def call(parameters, *inputs):
        return run(lambda *args: torch.func.functional_call(copy.deepcopy(module), parameters, args), *inputs)

    assert_matches_cpu(call, dict(module.named_parameters()), *inputs, sums=True)
