"""The wheel, the patches and the workflows name the same versions of PyTorch."""

import re
import runpy
from pathlib import Path

from torch_vk._patches.versions import PYTORCH

PROJECT = Path(__file__).parent.parent
VERSIONS = runpy.run_path(PROJECT / "scripts/pytorch_wheels.py")["VERSIONS"]


def versions_in(workflow):
    return tuple(re.findall(r'"(2\.\d+\.\d+)"', (PROJECT / ".github/workflows" / workflow).read_text()))


def test_the_patches_know_the_versions_of_the_wheel():
    assert tuple(version.rpartition(".")[0] for version in VERSIONS) == PYTORCH


def test_the_workflows_test_those_versions():
    assert versions_in("versions.yml") == VERSIONS
    assert versions_in("release.yml") == (VERSIONS[0], VERSIONS[-1])
