"""The commands of `python -m torch_vk`."""

import math
import sys

import pytest
import torch

from tests.backend.process import run_python
from torch_vk.__main__ import main
from torch_vk._commands.compare import relative_error

SCRIPT = """
import multiprocessing, sys, torch, neighbour

def make():
    return torch.ones(1).cuda() + torch.ones(1, device="cuda")

def place():
    print(make().device, flush=True)

if __name__ == "__main__":
    print(sys.argv[1:], flush=True)
    early = multiprocessing.get_context("fork").Process(target=place)
    early.start()
    early.join()
    print(torch.compile(make, backend="aot_eager", fullgraph=True)().device, flush=True)
    child = multiprocessing.get_context("spawn").Process(target=place)
    child.start()
    child.join()
    sys.exit(7)
"""


@pytest.fixture
def command(monkeypatch, capsys):
    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["torch_vk", *arguments])
        return main(), capsys.readouterr().out

    return run


def test_run_gives_a_script_its_arguments_and_its_children_the_device(tmp_path):
    (tmp_path / "train.py").write_text(SCRIPT)
    (tmp_path / "neighbour.py").touch()
    result = run_python("-m", "torch_vk", "run", tmp_path / "train.py", "-m", "--help", "--", "x")
    assert result.stdout.splitlines() == ["['-m', '--help', '--', 'x']", "vk:0", "vk:0", "vk:0"], result.stderr
    assert result.returncode == 7


def test_bad_arguments_are_explained(command):
    assert command("run", "missing.py")[0] == 2
    with pytest.raises(SystemExit, match="The cases are: copies"):
        command("check", "nothing")
    with pytest.raises(SystemExit, match="no device vk:99"):
        command("bench", "--device", "99")


def test_check_passes(command, request):
    status, printed = command("check", "" if request.config.getoption("--full") else "re")
    assert status == 0, printed
    assert torch.vk.get_device_name() in printed
    assert " and 0 failed" in printed


@pytest.mark.parametrize(("fault", "message"), [(lambda x: x * 1.001, "times the tolerance"), (len, "TypeError")])
def test_check_reports_a_wrong_result_and_an_error(command, monkeypatch, fault, message):
    monkeypatch.setattr(torch.Tensor, "cumsum", lambda x, dim: fault(x) if x.is_vk else x)
    status, printed = command("check", "running sums")
    assert status == 1
    assert message in printed


@pytest.mark.parametrize(
    ("actual", "expected", "error"),
    [
        ([1.0, 4.5], [1.0, 4.0], 0.125),
        ([math.nan, math.inf], [math.nan, math.inf], 0),
        ([math.nan, 1.0], [1.0, 1.0], math.inf),
        ([-math.inf], [math.inf], math.inf),
        ([2**60 + 1], [2**60], math.inf),
        ([1.0], [1.0, 1.0], math.inf),
    ],
)
def test_no_difference_hides_from_the_comparison(actual, expected, error):
    assert relative_error([torch.tensor(actual)], [torch.tensor(expected)]) == error


def test_bench_prints_both_tables(command, request):
    status, printed = command("bench", "--small", "" if request.config.getoption("--full") else "cubed, float16")
    assert status == 0, printed
    rows = [line.split("|")[2:5] for line in printed.splitlines() if line.startswith("| product, 2048 cubed, float16")]
    assert len(rows) == 1 + torch.vk.get_device_properties().has_float16_matrices
    assert all(float(milliseconds) > 0 for row in rows for milliseconds in row[:2])
