"""Lists the installed libraries that have patches, and the patches that do not fit.

Only importing a library shows for certain that its patches fit. That takes seconds and cannot be undone, so it is for
`python -m torch_vk` alone, and for a release that has neither been tested nor been seen to fit on this machine.
"""

import contextlib
import gc
import importlib
import importlib.metadata
import importlib.util
import io
import logging
import sys
import zlib
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import torch

from torch_vk._patches import registry
from torch_vk._patches.registry import Patch
from torch_vk._patches.versions import LIBRARIES, PYTORCH, distribution_of
from torch_vk.vk._utils import native

Place = tuple[Patch, str]  # A patch, and one of its modules.


def describe() -> Iterator[str]:
    entries = [entry for group in registry.GROUPS for entry in registry.load(group) if entry.wanted]
    libraries: dict[str, list[Place]] = defaultdict(list)
    for entry in entries:
        for module in entry.modules:
            if module.partition(".")[0] not in sys.stdlib_module_names and _site_of(module):
                libraries[distribution_of(module)].append((entry, module))

    yield "Installed libraries that torch-vk adapts:"
    for name, places in sorted(libraries.items()):
        yield from _describe_library(name, places)
    if "libraries" not in registry.installed_groups:
        yield "TORCH_VK_INTEGRATIONS=0 leaves them their own choice of device."
    if skipped := [entry.name for entry in entries if entry.skipped]:
        yield f"Patches that TORCH_VK_SKIP_PATCHES skips: {', '.join(skipped)}"


def _describe_library(name: str, places: list[Place]) -> Iterator[str]:
    found = importlib.metadata.distributions(name=name, path=[str(_site_of(places[0][1]))])
    version = next((distribution.version for distribution in found), None)
    releases = LIBRARIES.get(places[0][1].partition(".")[0], PYTORCH)
    tested = version is not None and ".".join(version.split(".")[:2]) in releases
    record = _record_of_fitting(name, version, places)
    trusted = tested or (record is not None and record.exists())
    failure = _try([place for place in places if not (trusted and _names_its_targets(*place))])
    misfits = dict.fromkeys(entry.misfit for entry, _ in places if distribution_of(entry.misfit_in or "") == name)

    if misfits:
        verdict = f"no longer fits (tested with {' and '.join(releases)})"
    elif failure:
        verdict = f"cannot be imported ({failure})"
    else:
        verdict = "tested" if tested else "not tested, but fits"
        if record and not trusted and not any(entry.skipped for entry, _ in places):
            with contextlib.suppress(OSError):
                record.parent.mkdir(parents=True, exist_ok=True)
                record.touch()
    yield f"  {name} {version or '(no version)'}: {verdict}"
    yield from (f"    {misfit}" for misfit in misfits)


def _site_of(module: str) -> Path | None:
    """The folder that holds the module's top-level package, if that is installed."""
    spec = importlib.util.find_spec(module.partition(".")[0])
    return Path(next(iter(spec.submodule_search_locations or [spec.origin or ""]))).parent if spec else None


def _record_of_fitting(name: str, version: str | None, places: list[Place]) -> Path | None:
    """An empty file, whose name changes with the library, with PyTorch and with the code of the patches."""
    if version is None or not (folder := native.cache_folder()):
        return None
    sources = sorted({entry.change.__code__.co_filename for entry, _ in places})
    digest = zlib.crc32(b"".join(Path(source).read_bytes() for source in sources))
    return Path(folder, "libraries", f"{name}-{version}-{torch.__version__}-{digest:x}")


def _names_its_targets(entry: Patch, module: str) -> bool:
    """Whether the module's source is there and mentions them, which one that was edited in place may not."""
    path = Path(_site_of(module) or "", *module.split("."))
    sources = [source for source in (path.with_suffix(".py"), path / "__init__.py") if source.is_file()]
    names = {name.encode() for target in entry.targets for name in target.split(".")}
    return any(all(map(source.read_bytes().__contains__, names)) for source in sources)


def _try(places: list[Place]) -> str | None:
    """Applies the patches, which note it if they do not fit. Returns why an import failed, if one did."""
    failure = None
    logging.disable()  # Of the misfits, which are listed afterwards, and of what the libraries have to say.
    gc.disable()  # Collections would take a third of the time, during the imports and at exit.
    with contextlib.redirect_stderr(io.StringIO()):
        for entry, module in places:
            entry.install()
            try:
                importlib.import_module(module)
            except Exception as error:
                failure = f"{type(error).__name__}: {error}".splitlines()[0]
    gc.freeze()
    gc.enable()
    logging.disable(logging.NOTSET)
    return failure
