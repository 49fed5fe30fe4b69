"""Creates or updates the project's conda environment, with micromamba, mamba or conda, or else with py-rattler.

This runs on the machine's own Python 3, so it needs nothing beyond the standard library.
"""

from __future__ import annotations

import argparse
import asyncio
import importlib.util
import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path


def run(*command: str | Path) -> None:
    if status := subprocess.run(command).returncode:
        sys.exit(status)


def read_lists(file: Path) -> dict[str, list[str]]:
    """The lists of an environment file by their key: `channels`, `dependencies`, and `pip`, which comes last."""
    lists: dict[str, list[str]] = {}
    items: list[str] = []
    for line in file.read_text().splitlines():
        if key := re.fullmatch(r"[ -]*(\w+):", line):
            items = lists.setdefault(key[1], [])
        elif item := re.match(r" *- (\S+)", line):
            items.append(item[1])
    return lists


def install_with_conda(tool: str, prefix: Path, channels: list[str], packages: list[str]) -> None:
    action = "install" if (prefix / "conda-meta").exists() else "create"
    sources = [f"--channel={channel}" for channel in channels]
    run(tool, action, "--yes", "--prefix", prefix, "--override-channels", *sources, *packages)


def install_with_rattler(prefix: Path, channels: list[str], packages: list[str]) -> None:
    folder = prefix.with_name("rattler")
    python: str | Path = sys.executable
    if not importlib.util.find_spec("pip"):
        if not importlib.util.find_spec("ensurepip"):
            sys.exit("Set-up needs pip (python3-pip on Debian and Ubuntu), or else micromamba, mamba or conda.")
        run(python, "-m", "venv", folder / "venv")
        python = folder / "venv/bin/python"
    run(python, "-m", "pip", "install", "--quiet", "--upgrade", "--target", folder / "site", "py-rattler")
    sys.path.insert(0, str(folder / "site"))
    import rattler

    async def solve_and_install() -> None:
        records = await rattler.solve(channels, packages, virtual_packages=rattler.VirtualPackage.detect())
        await rattler.install(records, prefix)

    asyncio.run(solve_and_install())


def install(prefix: Path, packages: list[str], channels: tuple[str, ...] = ("conda-forge",)) -> None:
    prefix.parent.mkdir(parents=True, exist_ok=True)
    if tool := shutil.which("micromamba") or shutil.which("mamba") or shutil.which("conda"):
        install_with_conda(tool, prefix, list(channels), packages)
    else:
        install_with_rattler(prefix, list(channels), packages)


def install_with_pip(prefix: Path, packages: list[str]) -> None:
    """Pins PyTorch, so that a package that wants another one is an error, not a replacement."""
    python = prefix / "bin/python"
    pin = "from importlib.metadata import version; print('torch==' + version('torch'))"
    with tempfile.NamedTemporaryFile() as constraints:
        subprocess.run([python, "-c", pin], stdout=constraints, check=True)
        run(python, "-m", "pip", "install", "--quiet", "--constraint", constraints.name, *packages)


def link_vulkan_manifests(prefix: Path) -> None:
    """The environment's loader searches etc/vulkan, but lavapipe and the validation layer are in share/vulkan."""
    (prefix / "etc/vulkan").mkdir(parents=True, exist_ok=True)
    for name in ("icd.d", "explicit_layer.d"):
        link = prefix / "etc/vulkan" / name
        if not os.path.lexists(link):
            link.symlink_to(f"../../share/vulkan/{name}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path)
    parser.add_argument("prefix", type=Path)
    options = parser.parse_args()

    lists, prefix = read_lists(options.file), options.prefix.resolve()
    install(prefix, lists["dependencies"], tuple(lists["channels"]))
    install_with_pip(prefix, lists["pip"])
    link_vulkan_manifests(prefix)


if __name__ == "__main__":
    main()
