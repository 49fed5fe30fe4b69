"""A driver's fault costs speed and one warning, never a value. A changed shader or a refusing loader is the fault."""

import os
import re
import tempfile
import warnings
from functools import partial

import pytest
import torch
import torch.nn.functional as F
from torch.profiler import profile

from tests.support import assert_close, assert_matches_cpu, counting, noise
from tests.support.devices import NO_MATRIX, current_figures, set_figures
from torch_vk._tuning.trials import choices_of
from torch_vk._tuning.workloads import Experts, PackedProduct
from torch_vk.vk._utils import native

HALF, BFLOAT16 = torch.float16, torch.bfloat16
FORGETTING_SUMS = "product/cooperative.glsl", "b, sums[i][j]);", "b, MatrixSum(0));"


def multiply(dtype=HALF):
    assert_matches_cpu(F.linear, noise(40, 208, dtype=dtype), noise(56, 208, dtype=dtype), sums=True)


def multiply_packed_and_grouped():
    for kind in PackedProduct, Experts:
        workload = kind("", HALF, (False, True))
        operands = workload.operands((2, 24, 32, 64))
        assert_close(workload.bind(operands)()[0], workload.expected(operands)[0].half(), sums=True)


def multiply_far_apart():
    set_figures({"bfloat16_matrix": NO_MATRIX})
    scales = torch.randint(60, (208,)).exp2()
    assert_matches_cpu(
        F.linear, (noise(40, 208) / scales).to(BFLOAT16), (noise(56, 208) * scales).to(BFLOAT16), sums=True
    )


def multiply_beside_dot_products():
    set_figures({"float16_dot": True})
    multiply()
    assert not current_figures()["float16_dot"]
    assert torch.vk.get_device_properties().has_float16_matrices


def attend(backward=False):
    inputs = [noise(1, 2, 40, 64, dtype=HALF).requires_grad_(backward) for _ in range(3)]
    assert_matches_cpu(F.scaled_dot_product_attention, *inputs, sums=True)


def attend_and_learn():
    attend(backward=True)


def convert():
    assert_matches_cpu(torch.Tensor.half, noise(999), exact=True)


def unpack_to_float32():
    codes = torch.tensor([0x3C, 0x01] * 8, dtype=torch.uint8).view(1, 16)
    weight = native.unpack_weight(codes.vk(), [torch.ones(1).vk()], "float8_e5m2", torch.float32)
    assert_close(weight, codes.view(torch.float8_e5m2).float(), exact=True)


def warnings_of(loader, program, refusal=None):
    if not torch.vk.get_device_properties().has_float16_matrices and refusal is not False:
        pytest.skip("the device has no matrices to fail")
    if refusal:
        getattr(loader, refusal)()
    torch.manual_seed(0)
    warnings.simplefilter("always")
    # PyTorch prints the warnings of a call through `torch.ops`, and hands them to Python otherwise.
    with tempfile.TemporaryFile("w+") as printed:
        os.dup2(printed.fileno(), 2)
        program()
        program()
        printed.seek(0)
        return re.findall(r"The Vulkan driver of .* takes a slower \w+", printed.read())


@pytest.mark.parametrize(
    ("fault", "program", "blamed"),
    [
        (FORGETTING_SUMS, multiply_packed_and_grouped, "float16 matrices"),
        (("product/rescaled.glsl", "pass > 0;", "pass > 99;"), multiply_far_apart, "float16 matrices"),
        (
            ("product/registers.glsl", "accumulate dot_add", "accumulate(a, b, sum) dot_add(a, a, sum)"),
            multiply_beside_dot_products,
            "float16 dot products",
        ),
        (("attention/cooperative.glsl", "tile, sums[sum][i][j])", "tile, MatrixSum(0))"), attend, "float16 matrices"),
        (
            ("attention/backward_query.glsl", "- deltas[r]", "- deltas[r] * (1 - COOPERATIVE)"),
            attend_and_learn,
            "float16 matrices",
        ),
        (
            ("lib/values.glsl", "pack_float16(vec2(x, 0))", "pack_float16(vec2(x, 0)) & ~uint(HAS_FLOAT16)"),
            convert,
            "float16 arithmetic",
        ),
        (
            ("lib/values.glsl", "pack_float16(vec2(x, 0))", "pack_float16(vec2(x, 0)) & ~uint(HAS_FLOAT16)"),
            unpack_to_float32,
            "float16 arithmetic",
        ),
    ],
    ids=lambda value: getattr(value, "__name__", ""),
)
def test_a_wrong_answer_gives_up_its_feature_alone(machine, fault, program, blamed):
    machine.miscompile(*fault)
    (warning,) = machine(warnings_of, program)
    assert f"failed a check of its {blamed}, so" in warning


def start_without_matrices(loader):
    assert "failed a check, and not used: float16 matrices" in torch.vk.show_config()
    return warnings_of(loader, multiply, False), torch.vk.get_device_properties().has_float16_matrices


def forget(_):
    return native.forget_findings()


def test_a_fault_is_remembered_until_it_is_forgotten(machine):
    machine.miscompile(*FORGETTING_SUMS)
    first = machine(warnings_of, multiply)
    machine.mend()
    assert machine(start_without_matrices) == (first, False)
    assert machine(forget)
    assert machine(warnings_of, multiply) == []


def capture_the_first_product(_):
    a, graph = noise(40, 208, dtype=HALF), torch.vk.Graph()
    on_device, states = a.vk(), (torch.get_rng_state(), torch.vk.get_rng_state())
    with counting() as added, torch.vk.graph(graph):
        result = on_device @ on_device.T
    graph.replay()
    assert_close(result, (a.float() @ a.float().T).half(), sums=True)
    assert all(map(torch.equal, states, (torch.get_rng_state(), torch.vk.get_rng_state())))
    return added["dispatches"], torch.vk.max_memory_allocated()


def test_a_check_goes_unnoticed_and_is_made_once(machine):
    checking = machine(capture_the_first_product)
    written = [note.stat().st_mtime_ns for note in machine.notes("verdicts")]
    assert machine(capture_the_first_product) == checking
    assert [note.stat().st_mtime_ns for note in machine.notes("verdicts")] == written


def capture_the_first_attention(_):
    x, graph = noise(1, 2, 40, 64, dtype=HALF), torch.vk.Graph()
    on_device = x.vk()
    with torch.vk.graph(graph):
        result = F.scaled_dot_product_attention(on_device, on_device, on_device)
    graph.replay()
    assert_close(result, F.scaled_dot_product_attention(x, x, x), sums=True)


def test_attention_is_captured_at_once_whether_or_not_it_is_checked_first(machine):
    machine(capture_the_first_attention)
    machine(capture_the_first_attention)


def test_matrices_that_cannot_be_built_are_given_up(machine):
    (warning,) = machine(warnings_of, multiply, "refuse_matrices")
    assert "failed a check of its float16 matrices" in warning


def lose_the_best_tile(loader):
    set_figures({"compute_units": 1})
    a, b = noise(64, 128), noise(64, 128)
    operands, results = (a.vk(), b.vk()), []

    def taken():
        (choice,) = choices_of(lambda: results.append(F.linear(*operands))).values()
        assert_close(results.pop(), F.linear(a, b), sums=True)
        return choice.candidates[choice.taken].key

    loader.refuse_next()
    with pytest.warns(UserWarning, match="cannot run a kernel") as caught:
        tiles = taken(), taken(), taken()
    assert len(caught) == 1
    return tiles


def test_a_tile_that_cannot_be_built_gives_way_to_the_next(machine, tmp_path_factory):
    cache = str(tmp_path_factory.mktemp("empty"))
    best, second_best, again = machine(lose_the_best_tile, TORCH_VK_CACHE_DIR=cache)
    assert best != second_best == again
    assert machine(lose_the_best_tile, TORCH_VK_CACHE_DIR=cache) == (second_best,) * 3


def kernels_of(call):
    with profile() as recorded:
        result = call().cpu()
    return result, {event.name for event in recorded.events()}


def take_stand_ins(loader):
    """Each operator first runs with its operand in another layout, so that the refusal meets its main kernel."""
    set_figures({"compute_units": 1})
    cases = [
        (F.linear, noise(152, 208, dtype=HALF), noise(136, 208, dtype=HALF), noise(136, dtype=HALF)),
        (F.linear, noise(20, 66000), noise(24, 66000)),
        (F.conv2d, noise(2, 12, 20, 20), noise(72, 12, 1, 1)),
        (F.conv2d, noise(2, 32, 18, 18), noise(32, 32, 3, 3)),
    ]
    with pytest.warns(UserWarning, match="cannot run a kernel") as caught:  # noqa: PT031
        for operator, x, *others in cases:
            call = partial(operator, x.vk(), *(each.vk() for each in others))
            operator(x.movedim(0, -1).contiguous().movedim(-1, 0).vk(), *call.args[1:]).cpu()
            loader.refuse_next()
            assert_close(call(), operator(x, *others), sums=True)
            again, kernels = kernels_of(call)
            assert_close(again.vk(), operator(x, *others), sums=True)
            assert "vk::winograd" not in kernels
    assert sum("cannot run" in str(each.message) for each in caught) == 1


def test_a_product_that_is_refused_in_the_background_costs_only_speed(machine, tmp_path_factory):
    machine(take_stand_ins, TORCH_VK_CACHE_DIR=str(tmp_path_factory.mktemp("empty")))


def take_a_refused_kernel(loader):
    x = torch.ones(4, dtype=torch.int16).vk()
    torch.vk.synchronize()
    loader.refuse_next()
    with pytest.raises(RuntimeError, match="could not build the kernel neg") as refusal:
        x.neg().cpu()
    return str(refusal.value) if "lost" in str(refusal.value) else x.tolist()


def test_a_kernel_that_was_refused_in_the_background_is_refused_at_its_call_from_then_on(machine, tmp_path_factory):
    cache = str(tmp_path_factory.mktemp("empty"))
    assert "Restart the process" in machine(take_a_refused_kernel, TORCH_VK_CACHE_DIR=cache)
    assert machine(take_a_refused_kernel, TORCH_VK_CACHE_DIR=cache) == [1] * 4
