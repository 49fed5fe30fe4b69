"""Each patch fits the installed version, and is still needed there."""

import importlib
import importlib.util
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

import torch_vk
from tests.patches import probes
from torch_vk._patches import registry

ENTRIES = [entry for group in registry.GROUPS for entry in registry.load(group)]
PROBES = probes.find()


@pytest.fixture(scope="module")
def in_fresh_process():
    path = [Path(torch_vk.__file__).parents[1], Path(__file__).parents[2], os.environ.get("PYTHONPATH")]
    environment = os.environ | {
        "PYTHONPATH": os.pathsep.join(map(str, filter(None, path))),
        "CUDA_VISIBLE_DEVICES": "",  # With it, much that is wrong without a patch would run on CUDA.
        "HF_HUB_OFFLINE": "1",
        "GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo",
        "TORCH_VK_SKIP_PATCHES": "all",
        "TORCHINDUCTOR_FORCE_DISABLE_CACHES": "1",  # They would hand over what was compiled with the patch.
    }
    command = [sys.executable, "-m", "tests.patches.server"]
    with subprocess.Popen(command, env=environment, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as server:

        def ask(entry, skipped):
            print(json.dumps([entry.name, skipped]), file=server.stdin, flush=True)
            outcome, details = json.loads(server.stdout.readline())
            if outcome == "skipped":
                pytest.skip(details)
            return outcome, details

        yield ask
        server.kill()  # Tidying up after all those imports takes seconds.


def test_each_patch_has_a_reason_and_a_probe():
    assert {entry.name for entry in ENTRIES} == set(PROBES)
    assert all(entry.reason for entry in ENTRIES)


def test_a_deferred_patch_is_read_before_its_module():
    for entry in ENTRIES:
        packages = registry.DEFERRED_FOLDERS.get(registry._folder_of(entry.change.__module__))
        for module in entry.modules if packages else ():
            assert any(f"{module}.".startswith(f"{package}.") for package in packages), f"{module}: see versions.py"


def check_patch(entry, in_fresh_process):
    probe = PROBES[entry.name]
    if entry.group == "pytorch" and not hasattr(probe, "environment"):
        importlib.import_module(entry.modules[0])
        assert entry.applied, entry.misfit
        probe()
    else:
        outcome, details = in_fresh_process(entry, skipped=False)
        assert outcome == "right", details
    outcome, details = in_fresh_process(entry, skipped=True)
    print(details)
    assert outcome == "wrong", f"The probe passes without {entry.name}, so that can go. {details}"


@pytest.mark.parametrize("entry", [entry for entry in ENTRIES if entry.wanted], ids=lambda entry: entry.name)
def test_the_patch_fits_and_is_needed(entry, in_fresh_process):
    if not importlib.util.find_spec(library := entry.modules[0].partition(".")[0]):
        pytest.skip(f"{library} is not installed here. `make test-apps` runs this probe.")
    check_patch(entry, in_fresh_process)
