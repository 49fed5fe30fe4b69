"""Generated kernels give the CPU's results under every tiling."""

from unittest import mock

import pytest
import torch
import torch.nn.functional as F
from torch._inductor.utils import run_and_get_code

from tests.compile.compare import assert_same, check, on_vk, tuned_for


def described(tiling):
    traits = {"looped": tiling.looped, "split": tiling.splits != 1, "wide": tiling.width > 1, "steps": tiling.steps > 1}
    traits["interleaved"] = tiling.interleaved
    return {tiling.walk.name.lower(), *(name for name, holds in traits.items() if holds)}


def statistics(x, dim):
    variance, mean = torch.var_mean(x, dim, keepdim=True)
    return (x - mean) * variance.rsqrt(), x.sum(dim), x.amax(dim), x.argmin(dim), (x > 3).any(dim)


# name: a function, its inputs' shapes, the device's compute units, and traits of a tiling that must be chosen
TILINGS = {
    "flat with a tail": (lambda x, y: (x * y).tanh(), [(40003,), (40003,)], 1, "along wide steps"),
    "a scale for each row": (lambda x, y: x * y.exp(), [(33, 1028), (33, 1)], 1, "along wide steps"),
    "a scale for each column": (lambda x, y: x * y.exp(), [(1027, 36), (36,)], 1, "down wide steps"),
    "odd rows": (lambda x, y: x + y, [(1031, 17), (17,)], 1, "down steps"),
    "transposed": (lambda x, y: x + y.t(), [(68, 44), (44, 68)], 1, "tile wide steps"),
    "transposed in batches": (lambda x, y: x + y.mT, [(3, 20, 12), (3, 12, 20)], 1, "tile wide steps"),
    "transposed and odd": (lambda x, y: x + y.t(), [(67, 45), (45, 67)], 1, "tile"),
    "rows in registers": (lambda x: statistics(x + 100, 1), [(131, 200)], 1, "rows wide steps"),
    "odd rows in a loop": (lambda x: statistics(x, 1), [(3, 16411)], 1, "rows looped"),
    "rows in pieces": (lambda x: (statistics(x, 2)[:3], x.mean((0, 2))), [(5, 7, 24)], 1, "rows wide"),
    "groups of channels": (lambda x: x.var((1, 3)), [(2, 1500, 6, 4)], 8, "rows wide interleaved split"),
    "one long row": (lambda x: statistics(x, 0), [(70001,)], 8, "rows wide looped split"),
    "short columns": (lambda x: statistics(x, 0), [(19, 1031)], 1, "columns"),
    "columns in a loop": (lambda x: statistics(x, 1), [(3, 150, 404)], 1, "columns wide looped"),
    "long columns": (lambda x: statistics(x, 0), [(3001, 24)], 8, "columns wide looped split"),
}


@pytest.mark.parametrize("name", TILINGS)
def test_each_tiling(name):
    function, shapes, units, traits = TILINGS[name]
    with tuned_for(units) as tilings:
        check(function, *map(torch.randn, shapes))
    assert any(set(traits.split()) <= described(tiling) for tiling in tilings), tilings


@pytest.mark.parametrize("dim", [0, 1])
def test_a_thread_with_few_registers_holds_less_of_many_tensors(dim):
    def function(a, b, c, d):
        return a * b, c * d, (a + b + c + d).softmax(dim)

    held = {}
    for registers in 128, 255:
        torch._dynamo.reset()
        with tuned_for(1, registers) as tilings:
            check(function, *(torch.randn(256, 512).half() for _ in range(4)))
        held[registers] = tilings[0].steps * tilings[0].width  # The first kernel reads all four.
    assert held[128] < held[255]


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_rms_norm_and_an_activation_are_one_dispatch(dtype):
    x, weight = torch.randn(6, 1024).to(dtype), torch.randn(1024).to(dtype)
    compiled = torch.compile(lambda x, weight: F.silu(F.rms_norm(x, (1024,), weight)), fullgraph=True)
    _, (code,) = run_and_get_code(compiled, *on_vk((x, weight)))
    assert "load_vector" in code
    assert "load_at" not in code
    counts = check(lambda x, weight: F.silu(F.rms_norm(x, (1024,), weight)), x, weight, compiled=compiled)
    assert counts["dispatches"] == 1


def test_a_norms_result_is_recomputed_rather_than_stored():
    def function(gradient, x, mean, weight, bias):
        gradient = torch.where((x - mean) * weight + bias > 0, gradient, 0)
        return gradient.sum(0), (gradient * (x - mean)).sum(0)

    _, (code,) = run_and_get_code(check, function, *torch.randn(2, 64, 32), *torch.randn(3, 32))
    assert code.count(".launch(") == 1


def test_rows_that_end_within_a_vector_touch_nothing_beyond():
    def function(x, y):
        y.mul_(2)
        return x.softmax(1), x.amin(0), x.t() + 1

    x = torch.full((40, 48), torch.nan)
    x[:, :37] = torch.randn(40, 37)
    whole = torch.ones(40, 48, device="vk")
    assert_same(torch.compile(function)(on_vk(x[:, :37]), whole[:, :37]), function(x[:, :37], torch.ones(1)))
    assert whole.sum(0).tolist() == [80] * 37 + [40] * 11


def test_an_input_may_start_anywhere():
    def function(x):
        return x.sin() * 2, x.sum(1)

    compiled = torch.compile(function)
    for start in (0, 1):
        check(function, torch.randn(200)[start : start + 128].view(4, 32), compiled=compiled)


def test_a_large_launch_counts_in_64_bits():
    def function(x, ids):
        return F.pad(x[ids], (1, 3)).t() * 2, statistics(x, 1), x.argmax()

    launch = torch.ops.torch_vk.launch_kernel.default

    def launch_as_large(kernel, tensors, numbers):
        launch(kernel, tensors, [*numbers[:4], 2**31, *numbers[5:]])

    with mock.patch.object(torch.ops.torch_vk.launch_kernel, "default", side_effect=launch_as_large) as launches:
        check(function, torch.randn(7, 52).t(), torch.tensor([5, -2, 0]))
    assert launches.called


def test_widened_integers_compare_with_constants():
    def function(x, table):
        wide = x.long()
        return wide < 5, wide <= 0, wide > -3, wide >= 5, wide == 5, wide < 2**40, wide.clamp(0, 4), table[wide]

    check(function, torch.tensor([-3, 0, 4, 5, 9], dtype=torch.int32), torch.randn(10))


def test_sizes_may_change_without_compiling_again():
    def function(x, weight, scale):
        y = F.layer_norm(x, x.shape[-1:], weight) * scale / x.size(0)
        return y.softmax(1), torch.cat([y, x[:, 1:]], 1), y.sum(0), y.square().mean()

    compiled = torch.compile(function, dynamic=True, fullgraph=True)
    for call, (rows, columns) in enumerate([(6, 64), (9, 37), (3, 1500), (300, 5)]):
        with torch.compiler.set_stance("fail_on_recompile" if call else "default"):
            x, weight = torch.randn(rows, columns, requires_grad=True), torch.randn(columns, requires_grad=True)
            check(function, x, weight, 0.5 + call, compiled=compiled)


@pytest.mark.parametrize("mode", ["nearest", "bilinear", "area"])
def test_resizing_to_sizes_that_change(mode):
    def function(x, like):
        return F.interpolate(x, like.shape[2:], mode=mode) + like, F.interpolate(x, scale_factor=1.7, mode=mode)

    compiled = torch.compile(function, dynamic=True, fullgraph=True)
    for small, large in ((5, 9), (6, 13)):
        x, like = torch.randn(2, 3, small, small + 2, requires_grad=True), torch.randn(2, 3, large, large + 2)
        check(function, x, like, compiled=compiled)


def test_sizes_may_depend_on_data():
    def function(x):
        chosen = x[x > 0]
        return chosen.exp(), chosen.sum()

    compiled = torch.compile(function, fullgraph=True)
    for x in (torch.randn(300), -torch.ones(300)):
        check(function, x, compiled=compiled)


def test_padding_and_concatenation():
    def function(x, y):
        joined = torch.cat([x.relu(), y * 2], 1).sin()
        return joined, F.pad(x, (3, 2, 1, 0), value=7).cos(), F.pad(y, (2, 2), mode="reflect"), x.flip(1).roll(3, 0)

    check(function, torch.randn(9, 16, requires_grad=True), torch.randn(9, 8, requires_grad=True))


@pytest.mark.parametrize("pool", [F.avg_pool2d, F.avg_pool3d], ids=["2-D", "3-D"])
def test_the_gradient_of_a_window_that_overhangs(pool):
    check(lambda x: pool(x, 3, stride=2, ceil_mode=True), torch.randn(2, 4, 6, 6, requires_grad=True))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
def test_a_maximum_that_was_stored_rounded_is_found_again(dtype):
    x = torch.rand(8, 6).add(2 * torch.randperm(6)).to(dtype).requires_grad_()
    check(lambda x: (x * 0.3).amax(1), x)


@pytest.mark.parametrize("pick", [torch.minimum, torch.maximum, torch.fmin, lambda x, y: x.clamp(min=y)])
def test_values_that_tie_once_rounded_share_their_gradient(pick):
    x = torch.linspace(1, 2, 64).bfloat16()
    check(lambda x, y: pick(x * 0.75, y), x.requires_grad_(), (x * 0.75).detach().requires_grad_())


@pytest.mark.parametrize("keepdim", [False, True])
def test_a_reduction_is_saved_unrounded(keepdim):
    x = (torch.randn(16, 8) + 100).bfloat16().to("vk").requires_grad_()
    torch.compile(torch.logsumexp)(x, 1, keepdim).sum().backward()
    torch.testing.assert_close(x.grad.cpu(), x.detach().cpu().double().softmax(1).bfloat16())


def test_the_gradient_of_a_fill_counts_each_index_once():
    x, value = torch.randn(5, 3, requires_grad=True), torch.tensor(2.0, requires_grad=True)
    check(torch.index_fill, x, 0, torch.tensor([3, 1, 3]), value, compiled=torch.compile(torch.index_fill))


def test_distances_from_an_empty_batch():
    check(torch.cdist, torch.randn(0, 3, requires_grad=True), torch.randn(2, 4, 3, requires_grad=True))


def test_any_of_bytes_gives_bytes():
    check(lambda x: (x.any(), x.any(1), x.all(0)), torch.randint(3, (4, 5), dtype=torch.uint8))


@pytest.mark.parametrize("mode", ["mean", "max"])
@pytest.mark.parametrize("length", [9, 2000])
def test_bags_that_include_the_last_offset(mode, length):
    def bags(indices, weight, offsets):
        return F.embedding_bag(indices, weight, offsets, mode=mode, include_last_offset=True)

    check(bags, torch.randint(5, (length,)), torch.randn(5, 4, requires_grad=True), torch.tensor([0, 4, length]))


def test_inputs_are_changed_in_place():
    def function(x, state, index):
        result = x * state[:, None]
        state.copy_(result.sum(1))
        x.index_copy_(0, index, result[:2] + 1)
        return result

    check(function, torch.randn(5, 300), torch.randn(5), torch.tensor([4, 1]))


def test_small_integers_wrap_and_special_floats_survive():
    def function(small, large, x):
        integers = (small * 77 + 100) // 3, small.byte() + 200 > 100, large * large, large % -7, ~large >> small
        floats = x.max(), x.argmax(), x.exp(), (x / 49).floor(), x.clamp(-1, 1), x.view(torch.int32), x.bool(), -x
        return integers, floats, x - x, x[:, None].softmax(1)

    x = torch.tensor([49, -0.0, torch.inf, torch.nan, -torch.inf, 98, -200, 1e-3, torch.nan])
    check(function, torch.arange(-9, 9).char() * 9, torch.arange(-9, 9) * (2**31 + 1), x)


def test_8_bit_floats_are_rounded():
    check(lambda x: (x * 2).to(torch.float8_e4m3fn).t().float() + 1, torch.randn(8, 4))


def test_indices_from_tensors():
    def function(table, ids):
        return F.embedding(ids.abs(), table) * 2, table[ids, ids % 8], table.gather(1, ids.abs().view(2, 3) % 8)

    check(function, torch.randn(11, 8, requires_grad=True), torch.tensor([3, -1, 10, 3, 0, -4]))


def test_an_index_out_of_range_is_reported_and_writes_nothing():
    def put(table, ids):
        table[ids] = 5.0

    table = torch.zeros(4, 8, device="vk")
    for function, index in ((lambda table, ids: table[ids] + 1, 2**40), (put, -5)):
        with pytest.raises(IndexError, match=f"{index} .* 4"):  # noqa: PT012
            torch.compile(function)(table, torch.tensor([2, index], device="vk"))
            torch.vk.synchronize()
    assert table.sum(1).tolist() == [0, 0, 40, 0]


@pytest.mark.parametrize("divide", [torch.floor_divide, torch.remainder, torch.fmod], ids=lambda f: f.__name__)
def test_an_integer_divided_by_zero_is_reported(divide):
    def function(x, y):
        return divide(x * 3, y - 1) + 1

    x = torch.arange(-4, 4)
    check(function, x, x.abs() + 2)
    with pytest.raises(RuntimeError, match="ZeroDivisionError"):
        torch.compile(function)(x.vk(), x.vk()).cpu()


def test_an_assertion_is_checked_on_the_device():
    @torch.compile
    def function(x):
        torch._assert_async((x > 0).all(), "x must be positive")
        return x.log()

    assert function(torch.ones(9, device="vk")).sum() == 0
    with pytest.raises(RuntimeError, match="x must be positive"):
        function(-torch.ones(9, device="vk")).cpu()


def test_random_numbers():
    @torch.compile(fullgraph=True)
    def draw(x):
        return torch.rand_like(x), torch.randn_like(x), torch.randint(-3, 7, x.shape, device="vk"), F.dropout(x, 0.25)

    x = torch.ones(200, 100, device="vk", requires_grad=True)
    uniform, normal, integers, dropped = first = draw(x)
    for sample, mean, deviation in ((uniform, 0.5, 12**-0.5), (normal, 0, 1), (integers.float(), 1.5, 8.25**0.5)):
        assert (sample.mean().item(), sample.std().item()) == pytest.approx((mean, deviation), abs=0.03 * deviation)
    neighbours = torch.stack([uniform[:, 1:], uniform[:, :-1], normal[:, 1:], normal[:, :-1], dropped[:, 1:]])
    assert (neighbours.detach().flatten(1).cpu().corrcoef() - torch.eye(5)).abs().max() < 0.03
    assert (integers.min(), integers.max()) == (-3, 6)
    assert (dropped == 0).float().mean().item() == pytest.approx(0.25, abs=0.015)
    assert torch.equal(torch.autograd.grad(dropped.sum(), x)[0], dropped)
    assert not any(map(torch.equal, first, draw(x)))
    torch.manual_seed(0)
    assert all(map(torch.equal, first, draw(x)))


def test_branches_and_numbers_on_the_cpu():
    def function(x, scale):
        return torch.cond(x.sum() > 0, lambda x: x.sin() + 1, lambda x: x.cos() * 2, (x * scale,))

    compiled, x = torch.compile(function, fullgraph=True), torch.rand(20)
    for sign in (1, -1):
        assert_same(compiled(on_vk(x * sign), torch.tensor(3.0)), function(x * sign, torch.tensor(3.0)))
