"""Unpacks Mesa's AMD and Intel drivers into a folder, with the kernel shims that let them open a GPU that is not there.

    python scripts/unpack_mesa.py FOLDER

It installs nothing and needs no root: apt keeps its state in the folder, and reads the machine's own Debian mirror.
"""

import re
import shutil
import sys
import tempfile
from pathlib import Path

from debian_archive import Apt, run

RELEASE = "trixie"
# Backports follow Mesa's releases. Their libraries come along, down to the dynamic loader.
DRIVERS = [f"mesa-vulkan-drivers/{RELEASE}-backports", f"mesa-drm-shim/{RELEASE}-backports"]

# Debian does not package Intel's shim. It is built from the release's own Mesa, whose files never move: a shim speaks
# only the kernel's stable interface, so it serves newer drivers too.
SHIM_SOURCES = """
    intel/tools/intel_noop_drm_shim.c intel/dev/intel_device_info.c intel/dev/i915/intel_device_info.c
    drm-shim/device.c drm-shim/drm_shim.c c11/impl/threads_posix.c
    util/anon_file.c util/futex.c util/hash_table.c util/log.c util/os_file.c util/os_misc.c util/ralloc.c util/set.c
    util/simple_mtx.c util/u_call_once.c util/u_debug.c util/u_printf.c util/u_process.c util/vma.c
"""
SHIM_DEFINES = """
    NDEBUG _GNU_SOURCE HAVE_ENDIAN_H HAVE_FUNC_ATTRIBUTE_ALIAS HAVE_FUNC_ATTRIBUTE_PACKED HAVE_FUNC_ATTRIBUTE_VISIBILITY
    HAVE_LINUX_FUTEX_H HAVE_MEMFD_CREATE HAVE_PROGRAM_INVOCATION_NAME HAVE_PTHREAD HAVE_SECURE_GETENV
    HAVE_STRUCT_TIMESPEC HAVE_SYSCONF MAJOR_IN_SYSMACROS USE_GCC_ATOMIC_BUILTINS
"""


def unpack_packages(apt: Apt, root: Path) -> None:
    plan = apt("install", "--simulate", "--no-install-recommends", *DRIVERS, "libdrm-dev")
    packages = [f"{name}={version}" for name, version in re.findall(r"^Inst (\S+) \((\S+)", plan, re.MULTILINE)]
    apt("download", *packages, "python3-mako")
    for package in apt.folder.glob("*.deb"):
        run("dpkg", "--extract", package, root)


def build_intel_shim(apt: Apt, root: Path) -> None:
    apt("source", "--download-only", "mesa")
    folders = ["*/include", *(f"*/src/{name}" for name in ("c11", "compiler", "drm-shim", "intel", "util"))]
    archive = next(apt.folder.glob("mesa_*.orig.tar.[xg]z"))
    run("tar", "-xf", archive, "--strip-components=1", "--wildcards", *folders, folder=apt.folder)

    source, made = apt.folder / "src", apt.folder / "src/intel/dev"
    for generator in (
        ["gen_wa_helpers.py", "mesa_defs.json", "intel_wa.h", "intel_wa.c"],
        ["intel_device_info_gen_h.py", "intel_device_info_gen.h"],
    ):
        run(sys.executable, *generator, folder=made, PYTHONPATH=str(root / "usr/lib/python3/dist-packages"))

    libraries = next(root.glob("usr/lib/*-linux-gnu"))
    headers = ["../include", ".", "intel", made, root / "usr/include", root / "usr/include/libdrm"]
    run(
        *("cc", "-w", "-shared", "-fPIC", "-fvisibility=hidden", "-ffunction-sections", "-fdata-sections"),
        *(f"-D{name}" for name in SHIM_DEFINES.split()),
        *(f"-I{folder}" for folder in headers),
        *(*SHIM_SOURCES.split(), made / "intel_wa.c", libraries / "libdrm.so.2"),
        # Describing a GPU in JSON would take another library, and we name GPUs by their PCI numbers.
        "-Wl,--gc-sections,--defsym=intel_device_info_from_json=0",
        *("-o", libraries / "libintel_noop_drm_shim.so"),
        folder=source,
    )


def main() -> None:
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    folder = Path(sys.argv[1]).resolve()
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        apt = Apt(Path(scratch), f"deb {RELEASE}", f"deb {RELEASE}-backports", f"deb-src {RELEASE}")
        root = Path(scratch, "root")
        unpack_packages(apt, root)
        build_intel_shim(apt, root)
        shutil.rmtree(folder / "usr", ignore_errors=True)
        (root / "usr").rename(folder / "usr")


if __name__ == "__main__":
    main()
