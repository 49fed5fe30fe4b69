"""A patch applies whenever its module is imported. One that no longer fits says so once, and breaks nothing."""

import importlib
import sys

import pytest

from tests.backend.process import run_python
from torch_vk import _imports
from torch_vk._patches import registry
from torch_vk._patches.wrapping import require_names, wrap

pytestmark = pytest.mark.filterwarnings("error")


@pytest.fixture
def library(tmp_path, monkeypatch):
    """Writes the package `picky`, with this source as `picky.core`."""
    monkeypatch.setattr(registry, "patches", {})
    monkeypatch.setattr(_imports, "_waiting", {})
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "picky").mkdir()
    (tmp_path / "picky/__init__.py").write_text("from picky.core import *")
    yield (tmp_path / "picky/core.py").write_text
    for name in ("picky", "picky.core"):
        sys.modules.pop(name, None)


def doubling(module="picky.core", **versions):
    @registry.patch(module, "first", "second", **versions)
    def double(core):
        """They are too small."""
        wrap(core, "first", lambda original: 2 * original())
        require_names(core.second, "abs")
        wrap(core, "second", lambda original, x, scale=1: 2 * original(x, scale))

    return double


FITTING = "def first(): return 1\ndef second(x, scale=1): return abs(x) * scale\n"


@pytest.mark.parametrize("moment", ["before", "during", "after"])
def test_a_patch_applies_whenever_its_module_is_imported(library, moment):
    entry = doubling()
    # A library's own `import torch` loads torch-vk before the rest of the library has run.
    install = "from torch_vk._patches.registry import patches\npatches['double'].install()\n"
    library((install if moment == "during" else "") + FITTING)
    if moment == "before":
        entry.install()
        assert "picky" not in sys.modules
    picky = importlib.import_module("picky")
    entry.install()
    assert (picky.core.first(), picky.core.second(-3), entry.misfit) == (2, 6, None)
    assert picky.first() == (1 if moment == "after" else 2)
    assert type(picky.core.__spec__) is importlib.machinery.ModuleSpec


def test_a_patch_outlasts_a_failed_import(library):
    doubling().install()
    library("raise ImportError")
    with pytest.raises(ImportError):
        importlib.import_module("picky")
    library(FITTING)
    assert importlib.import_module("picky").first() == 2


@pytest.mark.parametrize(
    ("module", "second", "problem"),
    [
        ("picky.moved", "def second(x, scale=1): return abs(x)", "there is no picky.moved"),
        ("picky.core", "def renamed(x, scale=1): return abs(x)", "no attribute 'second'"),
        ("picky.core", "def second(x, scale=1): return x", "no longer uses abs"),
        ("picky.core", "def second(x, factor=1): return abs(x)", "now takes (x, factor)"),
        ("picky.core", "def second(scale, x=1): return abs(x)", "now takes (scale, x)"),
        ("picky.core", "def second(x, scale=1, shift=0): return abs(x)", "now takes (x, scale, shift)"),
        ("picky.core", "def second(x, scale=1, *, shift=0): return abs(x)", "now takes (x, scale, shift)"),
        ("picky.core", "def second(x): return abs(x)", "now takes (x)"),
    ],
)
def test_a_misfit_warns_once_and_changes_nothing(library, caplog, module, second, problem):
    library(f"def first(): return 1\n{second}")
    entry = doubling(module)
    entry.install()
    assert importlib.import_module("picky").first() == 1
    assert not entry.applied
    (warning,) = caplog.messages
    assert all(part in warning for part in ("double", problem, "They are too small."))


@pytest.mark.parametrize(
    ("skipped", "versions", "result"),
    [("other,double", {}, 1), ("all", {}, 1), ("", {"before": "2.9"}, 1), ("other", {"since": "2.9"}, 2)],
)
def test_a_patch_may_be_skipped_or_meant_for_another_release(library, tmp_path, monkeypatch, skipped, versions, result):
    library(FITTING)
    (metadata := tmp_path / "picky-2.10.0.dist-info").mkdir()
    (metadata / "METADATA").write_text("Name: picky\nVersion: 2.10.0\n")
    monkeypatch.setenv("TORCH_VK_SKIP_PATCHES", skipped)
    doubling(**versions).install()
    assert importlib.import_module("picky").first() == result


RENAMING = """
import logging, sys, warnings
import torch
from torch._inductor.codegen import common
del common.register_backend_for_device
sys.modules.update(dict.fromkeys(["accelerate", "diffusers", "lightning", "pytorch_lightning", "transformers"]))
warnings.simplefilter("error")
import torch_vk.__main__, torch._dynamo
warnings.simplefilter("ignore", DeprecationWarning)  # PyTorch's own, as it imports Inductor.
import torch._inductor.compile_fx
assert torch.compile(torch.neg, backend="aot_eager")(torch.ones(1)).item() == -1
sys.exit(torch_vk.__main__.main())
"""


def test_a_rename_in_inductor_is_reported_and_spares_cpu_programs():
    result = run_python("-c", RENAMING, TORCH_DEVICE_BACKEND_AUTOLOAD=0)
    assert result.returncode == 0, result.stderr
    for output in (result.stdout, result.stderr):
        (line,) = (line for line in output.splitlines() if "does not fit" in line)
        assert "register_backend_for_device" in line
