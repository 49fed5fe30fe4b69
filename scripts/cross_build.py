"""What `make test-windows` and `make test-macos` share: a CMake build for another system, on a Debian machine."""

import shutil
import sys
import tempfile
from pathlib import Path

from create_environment import run
from debian_archive import Apt
from pytorch_wheels import BUILD

CROSS = BUILD / "cross"


def debian_sources(*names: str) -> list[Path]:
    """From a stable release, whose files never move."""
    folders = [CROSS / name for name in names]
    if missing := [folder for folder in folders if not folder.exists()]:
        CROSS.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=CROSS) as scratch:
            apt = Apt(Path(scratch), "deb-src trixie")
            for folder in missing:
                apt("source", "--download-only", folder.name)
                unpacked = apt.folder / folder.name
                shutil.unpack_archive(
                    next(apt.folder.glob(f"{folder.name}_*.orig.tar.[gxb]z*")), unpacked, filter="data"
                )
                next(unpacked.iterdir()).rename(folder)
    return folders


def vulkan_headers() -> Path:
    """The environment's, apart from its other headers, which are Linux's."""
    for name in ("vulkan", "vk_video"):
        shutil.copytree(Path(sys.prefix, "include", name), CROSS / "include" / name, dirs_exist_ok=True)
    return CROSS / "include"


def configure(name: str, torch: Path, **settings: str | Path) -> Path:
    """Without optimization, since nothing is timed. Returns the build's folder."""
    (glslang,) = debian_sources("glslang")
    settings |= {
        "Python_EXECUTABLE": sys.executable,
        "TORCH_VK_TORCH_DIR": torch,
        "FETCHCONTENT_SOURCE_DIR_GLSLANG": glslang,
        "VULKAN_INCLUDE_DIR": vulkan_headers(),
        "CMAKE_BUILD_TYPE": "None",
        "CMAKE_CXX_COMPILER_LAUNCHER": "",
    }
    options = [f"-D{name}={value}" for name, value in settings.items()]
    run("cmake", "-S", BUILD.parent, "-B", CROSS / name, "-G", "Ninja", "--log-level=WARNING", *options)
    return CROSS / name
