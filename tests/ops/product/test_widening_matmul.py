import pytest
import torch

from tests.support import assert_close, noise


@pytest.mark.parametrize("shape", [(1, 64, 9), (33, 40, 24), (70, 208, 144), (40, 9001, 17)], ids=str)
def test_int8_products_are_summed_in_int32(shape):
    m, k, n = shape
    a, b = (torch.randint(-128, 128, size, dtype=torch.int8) for size in ((m, k), (k, n)))
    expected = a.int() @ b.int()
    a, b = a.to("vk"), b.to("vk")
    for left in a, a.t().contiguous().t():
        for right in b, b.t().contiguous().t():
            assert_close(torch._int_mm(left, right), expected, exact=True)
    assert_close(a @ b, expected.to(torch.int8), exact=True)


def test_int8_sums_are_exact_beyond_float32():
    a = torch.full((32, 2049), 127, dtype=torch.int8, device="vk")
    assert torch._int_mm(a, a.t()).unique().tolist() == [127 * 127 * 2049]


def test_half_products_keep_their_float32_sums():
    a, b, bias = noise(2, 24, 40, dtype=torch.bfloat16), noise(2, 40, 12, dtype=torch.bfloat16), noise(12)
    expected = a.float() @ b.float()
    a, b = a.to("vk"), b.to("vk")
    assert_close(torch.bmm(a, b, torch.float32), expected, sums=True)
    assert_close(torch.addmm(bias.to("vk"), a[0], b[0], torch.float32, alpha=2), 2 * expected[0] + bias, sums=True)
    with pytest.raises(RuntimeError, match="out_dtype must be"):
        torch.mm(a[0], b[0], torch.float16)
    with pytest.raises(RuntimeError, match="cannot be multiplied"):
        torch.mm(a[0], a[0], torch.float32)
