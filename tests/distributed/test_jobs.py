"""Whole torchrun jobs, on loopback. Starting one is slow, so most checks are in ranks/, and share a job."""

import contextlib
import os
import runpy
import socket
import subprocess
import sys
from pathlib import Path

import psutil
import pytest
import torch
from torch.distributed.checkpoint.format_utils import dcp_to_torch_save

import torch_vk

ROOT = Path(__file__).parents[2]
RANKS = Path(__file__).parent / "ranks"
EXAMPLE = ROOT / "examples" / "distributed.py"


@pytest.fixture
def torchrun():
    """Starts a job, and returns the launcher of each node."""
    started = []
    path = [str(Path(torch_vk.__file__).parent.parent), *filter(None, [os.environ.get("PYTHONPATH")])]
    environment = os.environ | {
        "PYTHONPATH": os.pathsep.join(path),
        "GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo",
        "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
        "TORCH_VK_VISIBLE_DEVICES": "0,0",
    }

    def start(*arguments, nodes, ranks_per_node):
        with socket.create_server(("127.0.0.1", 0)) as probe:
            port = probe.getsockname()[1]
        for node in range(nodes):
            launcher = f"--nnodes={nodes} --node-rank={node} --nproc-per-node={ranks_per_node} --master-port={port}"
            addresses = ["--master-addr=127.0.0.1", "--local-addr=127.0.0.1"]
            command = [sys.executable, "-m", "torch.distributed.run", *launcher.split(), *addresses, *arguments]
            output = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
            started.append(subprocess.Popen(list(map(str, command)), env=environment, cwd=ROOT, **output))
        return started[-nodes:]

    yield start
    for launcher in started:
        with launcher, contextlib.suppress(psutil.NoSuchProcess):
            if launcher.poll() is None:
                for process in psutil.Process(launcher.pid).children():
                    process.kill()
                launcher.kill()


def succeeds(launcher):
    printed, _ = launcher.communicate(timeout=600)
    assert launcher.returncode == 0, printed
    return printed


def passes_on_two_ranks(torchrun, *files):
    options = ["-x", "-q", "--tb=short", "-p", "no:cacheprovider", f"--confcutdir={files[0].parent}"]
    (launcher,) = torchrun("-m", "pytest", *options, *files, nodes=1, ranks_per_node=2)
    return succeeds(launcher).count(" passed") == 2


def test_the_checks_on_two_ranks(torchrun):
    assert passes_on_two_ranks(torchrun, *sorted(RANKS.glob("check_*.py")))


def test_the_trainers_on_two_ranks(torchrun, request):
    if not request.config.getoption("--full"):
        pytest.skip("runs with --full")
    assert passes_on_two_ranks(torchrun, ROOT / "tests" / "integrations" / "enabled" / "two_ranks.py")


@pytest.mark.parametrize("parallelism", [[], ["--fsdp"]], ids=["ddp", "fsdp"])
def test_two_nodes_survive_a_killed_rank(torchrun, tmp_path, request, parallelism):
    if parallelism and not request.config.getoption("--full"):
        pytest.skip("runs with --full")
    script = [EXAMPLE, *parallelism, "--checkpoints", tmp_path]
    survivor, victim = torchrun(*script, "--steps", 10**6, nodes=2, ranks_per_node=1)
    before = []
    for line in survivor.stdout:
        before.append(line)
        if line.startswith("Saved"):
            break
    assert survivor.poll() is None, "".join(before)
    (rank,) = psutil.Process(victim.pid).children()
    rank.kill()
    printed, _ = survivor.communicate(timeout=90)  # The example's timeout is a minute.
    assert survivor.returncode != 0
    assert "by peer" in printed or "Broken pipe" in printed, printed

    steps = max(int(path.parent.name) for path in tmp_path.glob("*/.metadata")) + 3
    printed, _ = map(succeeds, torchrun(*script, "--steps", steps, nodes=2, ranks_per_node=1))
    assert printed.count("Saved") == 1

    example = runpy.run_path(str(EXAMPLE))
    model = example["make_model"]()
    optimizer = example["make_optimizer"](model)
    for inputs, targets in map(example["make_batch"], range(1, steps + 1)):
        optimizer.zero_grad()
        torch.nn.functional.mse_loss(model(inputs), targets).backward()
        optimizer.step()
    dcp_to_torch_save(tmp_path / str(steps), tmp_path / "whole.pt")
    torch.testing.assert_close(torch.load(tmp_path / "whole.pt")["model"], model.state_dict())
