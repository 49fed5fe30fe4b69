"""Every foreach operator of PyTorch's databases, forward, backward and in place."""

import random

import pytest
import torch
from torch.utils._pytree import tree_leaves, tree_map_only

from tests.databases import sample
from tests.support import assert_matches_cpu, needs_dtype

pytestmark = pytest.mark.filterwarnings("ignore")

SUMS = {"_foreach_norm", "_foreach_powsum", "_foreach_mm"}


def pytest_generate_tests(metafunc):
    from torch.testing._internal import common_methods_invocations as module  # Takes seconds to import.

    kinds = "unary", "binary", "pointwise", "reduce", "other"
    entries = {entry.name: entry for kind in kinds for entry in getattr(module, f"foreach_{kind}_op_db")}
    sample.parametrize(metafunc, entries, lambda entry: entry.dtypes, count=8)


def works_on_cpu(function, args, kwargs):
    try:
        results = function(*tree_map_only(torch.Tensor, torch.clone, args), **kwargs)
        if outputs := [t for t in results if t.requires_grad]:
            leaves = [t for t in tree_leaves(args) if isinstance(t, torch.Tensor)]
            torch.autograd.grad(outputs, leaves, [torch.ones_like(t) for t in outputs], allow_unused=True)
    except (RuntimeError, TypeError, IndexError):
        return False
    return True


def calls(entry, dtype):
    """The databases list every dtype and kind of number for every operator, so the CPU says which are valid."""

    def in_place(tensors, *args, **kwargs):
        entry.inplace_variant(tensors, *args, **kwargs)
        return tensors

    differentiable = entry.supports_autograd and (dtype.is_floating_point or dtype.is_complex)
    for options in ({"allow_higher_dtype_scalars": dtype in (torch.float32, torch.int32)}, {"noncontiguous": True}):
        for case in entry.sample_inputs_func(entry, "cpu", dtype, differentiable, num_input_tensors=[5], **options):
            args = case.input, *case.args
            detached = tree_map_only(torch.Tensor, torch.detach, args)
            if entry.supports_out:  # In these databases, that there is a form that is not in place.
                # PyTorch cannot differentiate every overload.
                yield entry.op, args if works_on_cpu(entry.op, args, case.kwargs) else detached, case.kwargs
            if entry.inplace_variant:
                yield in_place, detached, case.kwargs


def test_foreach(entry, dtype, request):
    needs_dtype(dtype)
    random.seed(0)
    valid = [call for call in calls(entry, dtype) if works_on_cpu(*call)]
    if not valid:
        pytest.skip("the CPU does not have this dtype")
    for function, args, kwargs in sample.few(request, valid, 3):
        needs_dtype(kwargs.get("dtype") or dtype)
        # A complex power's phase is a sum of products, which magnifies their rounding.
        sums = entry.name in SUMS or entry.name == "_foreach_pow"
        assert_matches_cpu(function, *args, sums=sums, broadcasts=True, **kwargs)
