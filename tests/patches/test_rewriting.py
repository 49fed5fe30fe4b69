"""A rewritten function treats "vk" as it did another device, and is otherwise the same function."""

import importlib
import inspect
import sys
import textwrap
import traceback

import pytest
import torch

from torch_vk import _imports
from torch_vk._patches import choice
from torch_vk._patches.rewriting import take_cuda_branches, take_float32_branches, throughout


@pytest.fixture
def library(tmp_path, monkeypatch):
    """Imports this source as a module of the package `picky`."""
    monkeypatch.setattr(_imports, "_for_packages", {})
    monkeypatch.setattr(choice, "_chosen", True)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "picky").mkdir()
    (tmp_path / "picky/__init__.py").touch()

    def load(source, name="core"):
        (tmp_path / f"picky/{name}.py").write_text("import functools, torch\n" + textwrap.dedent(source))
        importlib.invalidate_caches()
        return importlib.import_module(f"picky.{name}")

    yield load
    for name in [name for name in sys.modules if name.partition(".")[0] == "picky"]:
        del sys.modules[name]


@pytest.mark.parametrize(
    ("expression", "argument", "taken", "left"),
    [
        ("'cuda' if torch.cuda.is_available() else 'cpu'", None, "vk", "cpu"),
        ("['cuda:0', f'cuda:{x}', 'cudart', 'nccl']", 1, ["vk:0", "vk:1", "cudart", "gloo"], None),
        ("x == 'cuda'", "vk", True, True),
        ("x == 'cuda'", "cuda", True, True),
        ("x not in ('cuda', 'xpu')", "cpu", True, True),
        ("x in list({'cpu', 'cuda'})", "vk", True, True),
        ("(lambda: torch.cuda.__name__)()", None, "torch_vk.vk", "torch.cuda"),
        ("(torch.backends.cuda.__name__, 'CUDA')", None, ("torch.backends.cuda", "VK"), None),
    ],
)
def test_cuda_branches_follow_the_choice(library, monkeypatch, expression, argument, taken, left):
    core = library(f"def choose(x): return {expression}")
    left = left or core.choose(argument)
    take_cuda_branches(core.choose)
    assert core.choose(argument) == taken
    monkeypatch.setattr(choice, "takes_vk", lambda: False)
    assert core.choose(argument) == left


def test_vk_comes_before_an_earlier_device_and_stands_for_a_missing_cuda(library):
    core = library("""
        def is_mps_available(): return True
        def choose(device=None):
            if device: return device
            if is_mps_available(): return "mps"
            elif torch.cuda.is_available(): return "cuda"
    """)
    take_cuda_branches(core.choose)
    assert [core.choose(device) for device in (None, "cuda:1", "cpu", "mps")] == ["vk", "vk:1", "cpu", "mps"]


def test_the_function_keeps_its_scopes_signature_and_lines(library):
    core = library("""
        def passing(function):
            return functools.wraps(function)(lambda *args, **kwargs: function(*args, **kwargs))
        class Base:
            def choose(self): return "base"
        def make(outer):
            class Chooser(Base):
                __private = "private"
                @passing
                def choose(self, depth=1, *, fail=False):
                    text = '''
        unindented'''
                    if fail:
                        raise KeyError("cuda")
                    return super().choose(), self.__private, outer, text, "cuda"
            return Chooser
        def recurse(depth): return recurse(depth - 1) if depth else "cuda"
    """)
    kind = core.make("outer")
    signature = inspect.signature(kind.choose)
    take_cuda_branches(kind.choose, core.recurse)
    take_cuda_branches(kind.choose)
    assert kind().choose() == ("base", "private", "outer", "\nunindented", "vk")
    assert (core.recurse(2), inspect.signature(kind.choose)) == ("vk", signature)
    with pytest.raises(KeyError) as raised:
        kind().choose(fail=True)
    assert traceback.extract_tb(raised.tb)[-1].line == 'raise KeyError("cuda")'


def test_a_misfit_changes_none_of_the_functions(library):
    core = library("""
        def choose(): return "cuda"
        def indifferent(device): return "cpu"
        def demanding(): return [lambda: torch.cuda.get_arch_list()]
    """)
    for other, problem in [(core.indifferent, "no branch for CUDA"), (core.demanding, "get_arch_list")]:
        with pytest.raises(LookupError, match=problem):
            take_cuda_branches(core.choose, other)
        assert core.choose() == "cuda"


@pytest.mark.parametrize("lacks", [False, True])
@pytest.mark.parametrize(
    "test", ["x.type == 'mps'", "x.type in {'npu', 'mps'}", "'mps' in str(x)", "str(x).startswith('mps')"]
)
def test_float32_branches_are_taken_by_a_device_without_float64(library, monkeypatch, test, lacks):
    core = library(f"def narrows(x): return {test}, 'cuda'\ndef on_apple(): return torch.backends.mps.is_available()")
    monkeypatch.setattr(choice, "lacks_float64", lambda: lacks)
    take_float32_branches(core.narrows, core.on_apple)
    take_cuda_branches(core.narrows)
    answers = [core.narrows(torch.device(name)) for name in ("vk:1", "cpu", "mps")]
    assert answers == [(lacks, "vk"), (False, "vk"), (True, "vk")]
    assert core.on_apple() == (lacks or torch.backends.mps.is_available())


def test_a_rewritten_function_compiles_whole(library):
    core = library("def shift(x): return x + (x.device.type == 'cuda') + (x.device.type == 'mps') * 0")
    take_cuda_branches(core.shift)
    take_float32_branches(core.shift)
    assert torch.compile(core.shift, backend="eager", fullgraph=True)(torch.zeros(1, device="vk")).item() == 1


def test_a_package_is_rewritten_as_its_modules_come(library):
    source = """
        def unwanted(): return "cuda"
        def demanding(): return "wanted", "cuda" or torch.cuda.get_arch_list()
        class Chooser:
            @property
            def first(self): return "wanted", "cuda"
            @staticmethod
            def second(): return "wanted", "cuda"
    """
    before = library(source, "before")
    throughout(sys.modules["picky"], take_cuda_branches, lambda names: "wanted" in names)
    for module in (before, library(source, "after")):
        answers = module.unwanted(), module.demanding()[1], module.Chooser().first[1], module.Chooser.second()[1]
        assert answers == ("cuda", "cuda", "vk", "vk")
