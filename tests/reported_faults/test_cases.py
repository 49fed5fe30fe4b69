import pytest
import torch
from torch.utils._pytree import tree_leaves

from tests.reported_faults import cases
from tests.support import assert_close, counting

CASES = {name.removeprefix("case_"): case for name, case in vars(cases).items() if name.startswith("case_")}
SUMS = ("linear", "half_input", "interpolate_backward", "conv", "move", "pickle", "ops_from_several_threads")


@pytest.mark.parametrize("name", CASES)
def test_agrees_with_the_cpu(name):
    torch.manual_seed(0)
    expected = tree_leaves(CASES[name]("cpu"))
    torch.manual_seed(0)
    with counting() as counts:
        actual = tree_leaves(CASES[name]("vk"))
    assert counts["fallbacks"] == 0
    for ours, theirs in zip(actual, expected, strict=True):
        assert_close(ours, theirs, sums=name.startswith(SUMS))
