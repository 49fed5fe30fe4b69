import pytest
import torch

from tests.support import assert_matches_cpu

FORMATS = [torch.float8_e4m3fn, torch.float8_e4m3fnuz, torch.float8_e5m2, torch.float8_e5m2fnuz]


@pytest.mark.parametrize("dtype", FORMATS, ids=str)
def test_every_code_is_read(dtype):
    def read(codes):
        numbers = codes.view(dtype)
        return numbers.float(), numbers.bfloat16(), numbers[:64].int(), numbers.to(FORMATS[2]).float()

    assert_matches_cpu(read, torch.arange(256).to(torch.uint8), exact=True)


@pytest.mark.parametrize("dtype", FORMATS, ids=str)
def test_every_float16_is_rounded_as_on_the_cpu(dtype):
    numbers = torch.arange(2**16).to(torch.int16).view(torch.float16).float()
    numbers = torch.cat([numbers[~numbers.isnan()], torch.tensor([float("nan"), 1e30, -1e-30])])
    assert_matches_cpu(lambda x: x.to(dtype).view(torch.uint8), numbers, exact=True)
