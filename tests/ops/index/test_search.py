import pytest
import torch

from tests.support import assert_matches_cpu, noise


@pytest.mark.parametrize("right", [False, True])
def test_searchsorted_treats_nan_and_ties_as_the_cpu_does(right):
    sequence, numbers = (noise(3, 1001) * 9).round(), (noise(3, 300) * 9).round()
    sequence[0, :5] = numbers[:, 7] = float("nan")
    assert_matches_cpu(torch.searchsorted, sequence.sort().values, numbers, right=right)


def test_a_number_is_compared_in_the_promoted_dtype():
    assert_matches_cpu(lambda s: (torch.searchsorted(s, 2.5), torch.bucketize(3, s)), torch.arange(6))


@pytest.mark.parametrize("count", [0, 3, 500])
def test_isin_with_few_and_many_test_elements(count):
    elements, tests = (noise(7, 90) * 200).round(), (noise(count) * 200).round()
    elements[0, 0] = tests[: count // 2] = float("nan")
    assert_matches_cpu(torch.isin, elements.t(), tests, invert=count == 3)


def test_isin_takes_a_number_on_either_side():
    assert_matches_cpu(lambda x: (torch.isin(x, 2), torch.isin(2, x)), torch.arange(5))


@pytest.mark.parametrize("dtype", [torch.int32, torch.int64])
def test_repeat_interleave_passes_over_zeros(dtype):
    repeats = torch.randint(4, (3000,), dtype=dtype)
    assert_matches_cpu(torch.repeat_interleave, repeats)
    assert_matches_cpu(torch.repeat_interleave, repeats, output_size=int(repeats.sum()))


@pytest.mark.parametrize(("repeats", "size", "message"), [([2, -1], None, "negative"), ([2, 1], 2, "output_size")])
def test_repeat_interleave_rejects_bad_counts(repeats, size, message):
    with pytest.raises(RuntimeError, match=message):
        torch.repeat_interleave(torch.tensor(repeats).to("vk"), output_size=size).cpu()
