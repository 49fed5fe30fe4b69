"""Tensors past 2^31 elements and 4 GiB, where the device can hold them, and their code paths at small sizes anywhere.

A large tensor repeats a few rows, or is zero but for a few marks, so that the CPU can give the answer.
"""

import pytest
import torch
import torch.nn.functional as F

from tests.backend.process import in_new_process, run_python
from tests.support import assert_close, noise

ROW = 1 << 16
PERIOD = 3  # Odd, so that an offset which wraps at a power of two lands on another row.
ROWS = PERIOD * 10923
COUNT = ROWS * ROW  # Just past 2^31, and so past 4 GiB in a half type.
HUGE = (1 << 32) + 4099
MARKS = [5, (1 << 31) + 7, (1 << 32) + 9]


def test_the_64_bit_paths_agree_with_the_cpu(request):
    """In a process of its own, as the limit is read once."""
    full = ["--full"] if request.config.getoption("--full") else []
    cases = request.path.with_name("wide_cases.py")
    result = run_python("-m", "pytest", "-q", "-p", "no:cacheprovider", *full, str(cases), TORCH_VK_INDEX_LIMIT=40)
    assert result.returncode == 0, result.stdout


def large(test):
    return pytest.mark.large(pytest.mark.usefixtures("ample_memory")(test))


@pytest.fixture
def ample_memory():
    properties = torch.vk.get_device_properties()
    if properties.total_memory < 64 << 30 or properties.largest_allocation < 40 << 30:
        pytest.skip(f"the device has {properties.total_memory} bytes, and allocates {properties.largest_allocation}")
    yield
    torch.vk.empty_cache()


def tiled(rows):
    return rows.to("vk").repeat(ROWS // PERIOD, *[1] * (rows.dim() - 1))


def assert_tiled(actual, expected):
    """The first period is the CPU's, and all the others are the first."""
    assert_close(actual[: len(expected)], expected.to(actual.dtype), sums=True)
    assert_close(actual[-len(expected) :], expected.to(actual.dtype), sums=True)
    assert torch.equal(actual[len(expected) :], actual[: -len(expected)])


def marked(dtype=torch.uint8, size=HUGE):
    x = torch.zeros(size, dtype=dtype, device="vk")
    for value, place in enumerate(MARKS, 1):
        if place < size:
            x[place] = value
    return x


def images(x):
    return x.view(-1, 16, 64, 64)


def constant(x, *shape):
    return torch.linspace(-1, 1, torch.Size(shape).numel()).view(shape).bfloat16().to(x)


BY_ROW = {
    "add": lambda x: x + x.flip(1),
    "cast": lambda x: x.float(),
    "transpose": lambda x: x.t().contiguous().t(),
    "cat": lambda x: torch.cat([x, x[:, :5]], 1),
    "roll": lambda x: x.roll(3, 1),
    "gather": lambda x: x.gather(1, torch.arange(ROW, device=x.device).flip(0).expand(x.shape)),
    "index": lambda x: x[torch.arange(len(x), device=x.device)],
    "index_add": lambda x: x.index_add(0, torch.arange(len(x), device=x.device), x),
    "sum": lambda x: x.sum(1),
    "sum of one": lambda x: x.unsqueeze(2).sum(2),
    "var": lambda x: x.var(1),
    "norm": lambda x: x.norm(dim=1),
    "argmax": lambda x: x.argmax(1),
    "cumsum": lambda x: x.cumsum(1),
    "softmax": lambda x: x.log_softmax(1),
    "softmax of one": lambda x: x.unsqueeze(2).softmax(2),
    "softmax backward": lambda x: torch._log_softmax_backward_data(x, x, 1, x.dtype),
    "cross_entropy": lambda x: F.cross_entropy(x, x.argmin(1), reduction="none"),
    "layer_norm": lambda x: F.layer_norm(x, [ROW]),
    "group_norm": lambda x: F.group_norm(images(x), 4),
    "sort": lambda x: x.view(len(x), -1, 64).sort().values,
    "topk": lambda x: x.topk(5).values,
    "bucketize": lambda x: torch.bucketize(x, constant(x, 9), out_int32=True),
    "linear": lambda x: F.linear(x, constant(x, 8, ROW)),
    "outer": lambda x: x[:, :8] @ constant(x, 8, ROW),
    "conv2d": lambda x: F.conv2d(images(x), constant(x, 16, 16, 3, 3), padding=1),
    "max_pool2d": lambda x: F.max_pool2d(images(x), 2),
    "avg_pool2d": lambda x: F.avg_pool2d(images(x), 2),
    "interpolate": lambda x: F.interpolate(images(x), size=(70, 64)),
    "pad": lambda x: F.pad(images(x), (1, 1, 1, 1), mode="reflect"),
    "rfft": lambda x: torch.view_as_real(torch.fft.rfft(x.float().view(len(x), -1, 256))),
}


@large
@pytest.mark.parametrize("name", BY_ROW)
def test_each_row_of_a_large_matrix(name):
    rows = noise(PERIOD, ROW, dtype=torch.bfloat16)
    assert_tiled(BY_ROW[name](tiled(rows)), BY_ROW[name](rows.float()))


@large
def test_columns_of_a_large_matrix():
    rows = noise(PERIOD, ROW, dtype=torch.bfloat16)
    x, rows = tiled(rows), rows.float()
    assert_close(x.mean(0, dtype=torch.float32), rows.mean(0), sums=True)
    assert_close(x.cumsum(0)[-1], (rows.sum(0) * (ROWS // PERIOD)).bfloat16(), sums=True)
    assert_close(x.softmax(0)[-PERIOD:] * (ROWS // PERIOD), rows.softmax(0).bfloat16(), sums=True)
    assert_close(x.var().float().cpu().bfloat16(), rows.var(correction=0).bfloat16())
    assert_close(x.t() @ torch.ones_like(x[:, :1]), (rows.sum(0) * (ROWS // PERIOD)).bfloat16()[:, None], sums=True)


@large
@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last], ids=str)
def test_batch_norm(layout):
    def normalize(x):
        return F.batch_norm(images(x).contiguous(memory_format=layout), None, None, training=True)

    rows = noise(PERIOD, ROW, dtype=torch.bfloat16)
    assert_tiled(normalize(tiled(rows)), normalize(rows.float()))


@large
def test_reductions_of_one_long_row():
    x = marked()
    assert (x.sum().item(), x.max().item(), x.argmax().item()) == (6, 3, MARKS[-1])
    assert (x == 0).count_nonzero().item() == (x == 0).sum().item() == HUGE - 3
    assert x[MARKS[1] + 1 :].any().item()
    assert not x[MARKS[2] + 1 :].any().item()
    assert x.topk(3).indices.tolist() == MARKS[::-1]


@large
def test_scans_of_one_long_row():
    sums = marked().cumsum(0, dtype=torch.uint8)
    assert sums[[*(mark - 1 for mark in MARKS), *MARKS, -1]].tolist() == [0, 1, 3, 1, 3, 6, 6]
    del sums
    assert marked(size=COUNT).neg().cummax(0).indices[-1].item() == MARKS[0]
    assert marked(size=COUNT).cummax(0).indices[-1].item() == MARKS[1]


@large
def test_finding_and_indexing_in_one_long_row():
    x = marked()
    assert x.nonzero().flatten().tolist() == MARKS
    assert x[: 1 << 32].view(1 << 30, 4).nonzero().tolist() == [[1, 1], [(1 << 29) + 1, 3]]
    assert x[x > 1].tolist() == [2, 3]
    assert x.flip(0)[[HUGE - 1 - mark for mark in MARKS]].tolist() == [1, 2, 3]
    x.index_put_((torch.tensor(MARKS * 2, device="vk"),), x.new_ones(()), accumulate=True)
    assert torch.cat([x[:1], x])[[mark + 1 for mark in MARKS]].tolist() == [3, 4, 5]


@large
def test_more_nonzeros_than_32_bits_count():
    places = torch.ones(COUNT, dtype=torch.bool, device="vk").nonzero()
    assert places.shape == (COUNT, 1)
    assert places[[0, 1 << 31, -1], 0].tolist() == [0, 1 << 31, COUNT - 1]


@large
def test_products_and_softmax_of_one_long_row():
    x = marked(torch.bfloat16)
    assert x.dot(x).item() == 14
    assert (x[: 1 << 32].view(2, -1) @ x[: 1 << 31]).tolist() == [1, 0]
    assert x.mul_(64).softmax(0)[MARKS[-1]].item() == 1


@large
def test_random_numbers_do_not_repeat():
    x = torch.rand(HUGE, dtype=torch.float16, device="vk")
    assert abs(x.mean(dtype=torch.float32).item() - 0.5) < 1e-3
    for start in (1 << 31, 1 << 32):
        assert (x[:4096] == x[start : start + 4096]).sum().item() < 40


@large
def test_transfers():
    on_host = marked().cpu()
    assert on_host[MARKS].tolist() == [1, 2, 3]
    assert on_host.to("vk").nonzero().flatten().tolist() == MARKS


def compute_on_a_sparse_buffer(size, marks):
    if torch.vk.get_device_properties().largest_allocation < size:
        return print("skipped")
    x = torch.ones(size, dtype=torch.uint8, device="vk")
    x[marks] = torch.tensor([2, 3, 4], dtype=torch.uint8, device="vk")
    assert (x > 1).nonzero().flatten().tolist() == marks
    shifted = torch.zeros_like(x)
    shifted[3:] = x[:-3]  # The copy crosses the blocks' ends at other places on its two sides.
    on_host = shifted.cpu()
    assert on_host[[mark + 3 for mark in marks]].tolist() == [2, 3, 4]
    assert on_host.count_nonzero() == size - 3
    assert torch.equal(on_host.vk()[3:], x[:-3])


@large
def test_a_tensor_of_several_blocks_of_memory():
    """With blocks of at most 1 GiB, as if that were the driver's limit."""
    result = in_new_process(compute_on_a_sparse_buffer, HUGE + (1 << 30), MARKS, TORCH_VK_DISABLE="large_limits")
    if "skipped" in result.stdout:
        pytest.skip("the driver has no sparse binding")
