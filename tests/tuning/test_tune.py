"""`python -m torch_vk tune`, and what later processes make of its table. No test depends on a measured time."""

import contextlib
import io
import sys
from unittest import mock

import pytest
import torch
import torch.nn.functional as F

from tests.support import assert_close, counting, noise
from tests.support.devices import NO_MATRIX, current_figures, set_figures
from tests.support.shares import share
from torch_vk.__main__ import main
from torch_vk._commands import tune
from torch_vk._tuning.table import Rates, Table, TimedShape
from torch_vk._tuning.trials import capture, choices_of, one_after_another, trial
from torch_vk._tuning.workloads import Bounds, all_workloads
from torch_vk.vk._utils import native

LINEAR = next(each for each in all_workloads() if each.name == "linear layer, float32")
RATES = Rates(1e11, *[1e12] * 6)


def command(_, *arguments):
    printed, progress = io.StringIO(), io.StringIO()
    with (
        mock.patch.object(sys, "argv", ["torch_vk", "tune", *arguments]),
        mock.patch.object(tune, "all_workloads", return_value=[LINEAR]),
        contextlib.redirect_stdout(printed),
        contextlib.redirect_stderr(progress),
    ):
        return main(), printed.getvalue(), progress.getvalue()


def linear(m, n, k, dtype=torch.float32):
    """The choice and the result, which must be right."""
    torch.manual_seed(0)
    a, b, results = noise(m, k, dtype=dtype), noise(n, k, dtype=dtype), []
    (choice,) = choices_of(lambda: results.append(F.linear(a.vk(), b.vk()))).values()
    assert_close(results[0], F.linear(a.float(), b.float()).to(dtype), sums=True)
    return choice, results[0].tolist()


def large_linear():
    return linear(136, 200, 32 * torch.vk.get_device_properties().multi_processor_count + 256)


def use_the_table(_, inverted):
    native.invert_cost_models(inverted)
    return large_linear(), linear(24, 24, 24), native.submission_limits()


def test_later_runs_follow_the_table_bit_for_bit_and_avoid_a_wrong_tile(machine):
    # The first tile is the only one that a small product is offered.
    machine.miscompile("product/registers.glsl", "k < TILE_ROWS;", "k < TILE_ROWS - int(TILE_N == 32);")
    status, printed, progress = machine(command, "--seconds", "0.1")
    assert status == 1
    assert printed.count("FAILED") == 1
    assert "linear layer, float32, at sizes" in printed
    assert "% |" in progress
    (note,) = machine.notes("tuning")
    assert f"Stored in {note}" in printed
    assert machine(use_the_table, False) == machine(use_the_table, True)


def store_a_table_that_prefers_another(_):
    choice, _ = large_linear()
    usual = choice.candidates[choice.taken].key
    speeds = {each.key: [1e9 if each.key == usual else 1.0] * 8 for each in choice.candidates}
    Table(RATES, shapes=[TimedShape(*choice[:3], speeds)]).store()
    return choice.taken


def taken_and_tuned(_):
    return large_linear()[0].taken, "tuned: yes" in torch.vk.show_config()


def test_a_damaged_stale_or_forgotten_table_is_ignored(machine):
    usual = machine(store_a_table_that_prefers_another)
    taken, tuned = machine(taken_and_tuned)
    assert tuned
    assert taken != usual
    assert machine(taken_and_tuned, TORCH_VK_SHADER_DIR="") == (usual, False)

    (note,) = machine.notes("tuning")
    whole = note.read_bytes()
    for damaged in whole[:-9], whole.replace(b"1e+09", b"1e-09"):
        note.write_bytes(damaged)
        assert machine(taken_and_tuned) == (usual, False)
    assert "Forgot" in machine(command, "--forget")[1]
    assert not machine.notes("tuning")


def count_submissions(_):
    """Each product takes a second at its dtype's rate, and would be one submission at the others'."""
    counts = {}
    for name in "float32", "float16", "bfloat16", "int8", "int64", *["float64"] * current_figures()["float64"]:
        Table(RATES._replace(**{name: 256 * 256 * 8})).use()
        a = torch.ones(256, 8, dtype=getattr(torch, name)).vk()
        with counting() as added, trial(0):  # The smallest tile is the quickest to compile.
            assert (a @ a.T).cpu().eq(8).all()
        counts[name] = added["submits"]
    return counts


def test_submissions_are_short_at_the_rate_of_each_dtype(machine):
    counts = machine(count_submissions)
    assert min(counts.values()) >= 7, counts


def give_up_slow_matrices(_):
    def keys(dtype):
        return {candidate.key for candidate in linear(40, 56, 208, dtype)[0].candidates}

    if current_figures()["float16_matrix"] == NO_MATRIX:
        pytest.skip("the device has no matrices")
    half = keys(torch.float16)
    Table(RATES._replace(slow_bfloat16_matrices=True)).use()
    bfloat16 = keys(torch.bfloat16)
    assert keys(torch.float16) == half
    Table(RATES._replace(slow_float16_matrices=True)).use()
    assert keys(torch.float16) != half
    set_figures({"bfloat16_matrix": NO_MATRIX})
    assert keys(torch.bfloat16) == bfloat16


def test_matrices_that_are_slow_for_one_dtype_still_serve_the_other(machine):
    machine(give_up_slow_matrices)


def test_a_folder_that_cannot_be_written_is_reported_before_the_work(machine, tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(SystemExit, match="Set TORCH_VK_CACHE_DIR"):
        machine(command, TORCH_VK_CACHE_DIR=str(tmp_path / "file"))


@pytest.mark.parametrize("seconds", ["0", "-1", "nan", "inf", "two"])
def test_the_time_must_be_positive(seconds):
    with pytest.raises(SystemExit, match="2"):
        command(None, f"--seconds={seconds}")


@pytest.mark.parametrize("text", ["rates 1", "rates 0 0 0 0 0 0 0", "rates 1e9 1e9 1e9 1e9 1e9 0 0 shape 1 2"])
def test_only_a_table_can_be_stored(text):
    with pytest.raises(ValueError, match="not a tuning table"):
        native.store_table(text)


def test_each_workload_reaches_a_choice_of_its_own_and_matches_the_cpu(request):
    """A seeded few, or with `--full` all."""
    workloads, subjects = share(request.config, all_workloads(), 2), set()
    for workload in workloads:
        operands, results = workload.operands(next(workload.problems(Bounds(0, 0, 0)))), []
        step = workload.bind(operands)
        choices = choices_of(lambda step=step, results=results: results.extend(step()))
        subject = list(choices.values())[workload.subject][:2]
        assert subject not in subjects, workload.name
        subjects.add(subject)
        for ours, theirs in zip(results, workload.expected(operands), strict=True):
            assert_close(ours, theirs.to(ours.dtype), sums=True)


def test_timed_calls_with_small_results_do_not_overlap():
    a, b = noise(8, 64).vk(), noise(64, 8).vk()
    before, step = a.clone(), one_after_another(lambda: [a @ b], a)
    graph = capture(step, 8)
    with counting() as counts:
        graph.replay()
    assert counts["barriers"] >= 3 * 8
    assert torch.equal(a, before)
