import shutil

import pytest

from tests.backend.loaders import build_loader, call_with_loader
from tests.emulation.shaders import KERNELS


class Machine:
    """Runs each function in a new process. They share their notes, and the shaders that stand for a driver's faults."""

    def __init__(self, loader, cache, shaders):
        self.loader, self.cache, self.shaders = loader, cache, shaders
        for note in [*self.notes("tuning"), *self.notes("verdicts")]:
            note.unlink()

    def __call__(self, function, *args, **variables):
        folders = {"TORCH_VK_CACHE_DIR": str(self.cache), "TORCH_VK_SHADER_DIR": str(self.shaders)}
        return call_with_loader(self.loader, function, *args, **folders | variables)

    def notes(self, topic):
        return list(self.cache.rglob(f"*.{topic}"))

    def miscompile(self, file, right, wrong):
        text = (KERNELS / file).read_text()
        assert right in text
        (self.shaders / file).parent.mkdir()
        (self.shaders / file).write_text(text.replace(right, wrong))

    def mend(self):
        for folder in self.shaders.iterdir():
            shutil.rmtree(folder)


@pytest.fixture(scope="session")
def loader_and_cache(tmp_path_factory):
    return build_loader("refusing_loader", tmp_path_factory.mktemp("loader")), tmp_path_factory.mktemp("cache")


@pytest.fixture
def machine(loader_and_cache, tmp_path):
    return Machine(*loader_and_cache, tmp_path)
