"""Runs tests under the validation layer on each kind of driver that lavapipe can stand in for.

    python scripts/test_drivers.py PROFILES [PYTEST ARGUMENTS]

PROFILES is `all`, or names parted by commas. Each profile has a new kernel cache in build/drivers, whose kernels
are then checked by check_kernels.py. docs/drivers.md describes the profiles.
"""

import json
import os
import shutil
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path

from check_kernels import check

ROOT = Path(__file__).resolve().parent.parent
FOLDER = ROOT / "build/drivers"

Variables = dict[str, str]


def unpack_debian_package(name: str) -> Path:
    """Unpacked, not installed, so that it needs no root and the machine's own drivers stay as they are."""
    root = FOLDER / name
    if not root.exists():
        if "bookworm" not in Path("/etc/os-release").read_text():
            sys.exit(f"This profile takes {name} from Debian 12, and this machine runs another system.")
        subprocess.run(["apt-get", "download", "-qq", name], cwd=FOLDER, check=True)
        subprocess.run(["dpkg", "--extract", max(FOLDER.glob(f"{name}_*.deb")), root], check=True)
    return root


def on_driver(library: Path, **variables: str) -> Variables:
    manifest = FOLDER / "driver.json"
    driver = {"library_path": str(library), "api_version": "1.2.0"}
    manifest.write_text(json.dumps({"file_format_version": "1.0.0", "ICD": driver}))
    return {"VK_DRIVER_FILES": str(manifest), **variables}


def lavapipe(subgroup_size: int = 8, hidden: str = "") -> Variables:
    library = Path(sys.prefix, "lib/libvulkan_lvp.so")
    return on_driver(library, LP_NATIVE_VECTOR_WIDTH=str(32 * subgroup_size), TORCH_VK_DISABLE=hidden)


def debian12() -> Variables:
    return on_driver(next(unpack_debian_package("mesa-vulkan-drivers").rglob("libvulkan_lvp.so")))


def apple() -> Variables:
    """What MoltenVK lacks is hidden, and a loader poses as it, so that its workarounds apply."""
    loader, source = FOLDER / "posing_loader.so", ROOT / "tests/backend/posing_loader.cpp"
    flags = ["-std=c++20", "-shared", "-fPIC", f"-I{sys.prefix}/include", f"-Wl,-rpath,{sys.prefix}/lib"]
    subprocess.run(["c++", *flags, source, "-ldl", "-o", loader], check=True)
    variables = lavapipe(hidden="float64,int64_atomics,cooperative_matrix,sparse_binding")
    return variables | {"TORCH_VK_LOADER": str(loader), "POSE_AS": "moltenvk"}


PROFILES: dict[str, Callable[[], Variables]] = {
    "subgroup4": lambda: lavapipe(4),
    "subgroup8": lambda: lavapipe(8),
    "subgroup16": lambda: lavapipe(16),
    "debian12": debian12,
    "minimum": lambda: lavapipe(hidden="all"),
    "apple": apple,
}


def passes(profile: str, arguments: list[str]) -> bool:
    cache, metal = FOLDER / "kernels" / profile, profile == "apple"
    shutil.rmtree(cache, ignore_errors=True)
    if metal and shutil.which("spirv-cross") is None:
        os.environ["PATH"] += os.pathsep + str(unpack_debian_package("spirv-cross") / "usr/bin")
    variables = PROFILES[profile]() | {"TORCH_VK_VALIDATE": "1", "TORCH_VK_CACHE_DIR": str(cache)}
    print(f"\n{profile}:", *(f"{name}={value}" for name, value in variables.items()), flush=True)
    tests = subprocess.run([sys.executable, "-m", "pytest", *arguments], env=os.environ | variables)
    return check(cache, metal) and tests.returncode == 0


def main() -> None:
    named = sys.argv[1] if len(sys.argv) > 1 else ""
    profiles = list(PROFILES) if named == "all" else named.split(",")
    if not set(profiles) <= PROFILES.keys():
        sys.exit(f"{__doc__}\nThe profiles are {', '.join(PROFILES)}.")
    FOLDER.mkdir(parents=True, exist_ok=True)
    if failed := [profile for profile in profiles if not passes(profile, sys.argv[2:])]:
        sys.exit(f"Failed: {', '.join(failed)}")


if __name__ == "__main__":
    main()
