"""`torch.vk.compile_shader`."""

import runpy
from pathlib import Path

import pytest
import torch

SOURCE = """
    #include "lib/group.glsl"
    // kernel void commented_out(Float32 x) {}
    float twice(const Floating x, uint i) { return 2 * load(x, i); }

    kernel void axpy(Floating y, const Floating x, float a) {
      const uint i = global_id().x;
      store(y, i, a * twice(x, i) + load(y, i));
    }

    kernel void numbers(Int64 y, int a, uint b, int64_t c, uint64_t d, bool e) {
      const int64_t values[] = {a, b, c, int64_t(d >> 1), int(e)};
      store(y, global_id().x, values[global_id().x]);
    }

    kernel void places(Int32 y) {
      const uvec3 at = global_id();
      store(y, (at.z * 3 + at.y) * 5 + at.x, int(at.x + 10 * at.y + 100 * at.z));
    }

    DEFINE_GROUP_REDUCE(group_sum, float, add)
    kernel void row_sums(Float32 sums, const Float32 x) {
      float run[4];
      load(x, 4 * global_id().x, run);
      const float sum = group_sum(run[0] + run[1] + run[2] + run[3], THREADS);
      if (thread_id() == 0) store(sums, group_id().x, sum);
    }
"""


@pytest.fixture(scope="module")
def library():
    return torch.vk.compile_shader(SOURCE)


def ones(count=4, dtype=torch.float32):
    return torch.ones(count, dtype=dtype, device="vk")


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_a_kernel_runs_once_for_each_element_and_in_order(library, dtype):
    x, y = (torch.arange(301, device="vk") % 8).to(dtype)[1:], ones(300, dtype)
    library.axpy(y, x, 0.5)
    library.axpy(y, y, 1)
    assert torch.equal(y, 3 * (x + 1))
    library.axpy(y[:0], x, 1)


def test_numbers_arrive_whole(library):
    y = ones(5, torch.int64)
    library.numbers(y, -(2**31), 2**32 - 1, -(2**62) - 1, 2**64 - 1, True)
    assert y.tolist() == [-(2**31), 2**32 - 1, -(2**62) - 1, 2**63 - 1, 1]


def test_a_grid_has_three_axes(library):
    y = ones(30, torch.int32)
    library.places(y, threads=(5, 3, 2))
    assert y.tolist() == [x + 10 * y + 100 * z for z in range(2) for y in range(3) for x in range(5)]


@pytest.mark.parametrize("start", [0, 1])
def test_a_group_shares_its_work_on_runs(library, start):
    x, sums = torch.arange(769.0, device="vk")[start : start + 768], ones(3)
    library.row_sums(sums, x, threads=192, group_size=64)
    assert torch.equal(sums, x.view(3, -1).sum(1))


def test_an_index_out_of_range_is_reported_and_writes_nothing(library):
    y = ones(8)
    library.axpy(y[:4], ones(8), 1, threads=5)
    with pytest.raises(IndexError, match=r"axpy.* 4 .* 4"):
        torch.vk.synchronize()
    assert y.tolist() == [3] * 4 + [1] * 4


def test_a_kernel_can_be_captured(library):
    y, x, graph = ones(), ones(), torch.vk.Graph()
    with torch.vk.graph(graph):
        library.axpy(y, x, 1)
    graph.replay()
    graph.replay()
    assert y.tolist() == [5] * 4


def test_autograd_notices_a_write(library):
    factor = ones()
    product = ones().requires_grad_() * factor
    library.axpy(factor, ones(), 1)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        product.sum().backward()


MISTAKES = {
    "takes 3 arguments, but got 2": (TypeError, lambda k: k.axpy(ones(), ones())),
    "x must be a tensor, but got float": (TypeError, lambda k: k.axpy(ones(), 1.0, 1.0)),
    "a must be a number of type float, but got Tensor": (TypeError, lambda k: k.axpy(ones(), ones(), ones())),
    "x must be torch.float32, but got torch.float16": (TypeError, lambda k: k.axpy(ones(), ones().half(), 1)),
    "y must be torch.int32, but got torch.float32": (TypeError, lambda k: k.places(ones())),
    "a must be a number of type int, but got float": (
        TypeError,
        lambda k: k.numbers(ones().long(), 0.5, 0, 0, 0, True),
    ),
    "uint, which cannot hold -1": (OverflowError, lambda k: k.numbers(ones().long(), 0, -1, 0, 0, True)),
    'x must be on "vk", but is on cpu': (ValueError, lambda k: k.axpy(ones(), torch.ones(4), 1)),
    "x must be contiguous": (ValueError, lambda k: k.axpy(ones(), ones(8)[::2], 1)),
    "requires a gradient": (RuntimeError, lambda k: k.axpy(ones().requires_grad_(), ones(), 1)),
    "one to three counts": (ValueError, lambda k: k.axpy(ones(), ones(), 1, threads=-1)),
    "group_size must be from 1": (ValueError, lambda k: k.axpy(ones(), ones(), 1, group_size=2**20)),
    "must divide the 4 threads": (ValueError, lambda k: k.axpy(ones(), ones(), 1, group_size=128)),
    "no kernel 'commented_out'. It has: axpy, numbers": (AttributeError, lambda k: k.commented_out),
}


@pytest.mark.parametrize("message", MISTAKES)
def test_arguments_are_checked_against_the_shader(library, message):
    error, call = MISTAKES[message]
    with pytest.raises(error, match=message):
        call(library)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("a * twice(x, i)", "a * thrice(x, i)", "thrice"),
        ("store(y, i, a", "store(x, i, a", "'store' : no matching overloaded function"),
        ("Floating x, float a)", "Floating x, vec2 a)", "'vec2 a' must be a tensor"),
    ],
)
def test_an_error_shows_the_users_line(old, new, message):
    source = SOURCE.replace(old, new)
    with pytest.raises(SyntaxError, match=message) as caught:
        torch.vk.compile_shader(source)
    assert new in caught.value.text
    assert source.split("\n")[caught.value.lineno - 1] == caught.value.text


def test_a_source_needs_a_kernel():
    with pytest.raises(SyntaxError, match="has no kernel"):
        torch.vk.compile_shader("void main() {}")


def test_the_example_is_a_sound_operator(capsys):
    example = runpy.run_path(str(Path(__file__).parents[2] / "examples" / "custom_kernel.py"))
    example["main"]()
    assert capsys.readouterr().out.count("match") == 2
    x = torch.randn(5, 7, device="vk").t().requires_grad_()
    torch.library.opcheck(example["snake"], (x, 0.7), test_utils=("test_schema", "test_faketensor"))
