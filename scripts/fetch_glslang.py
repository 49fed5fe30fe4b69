"""Takes glslang and the Vulkan headers for Linux from conda-forge. The build runs this where they are missing or old.

    python scripts/fetch_glslang.py FOLDER

The headers are then in FOLDER/packages/include. FOLDER/bundle has what is installed beside our library.
"""

import json
import shutil
import sys
from pathlib import Path

from create_environment import install, run

# Some drivers load libraries of these names too, and must get their own. So ours are renamed.
LIBRARIES = ("glslang", "glslang-default-resource-limits", "SPIRV-Tools", "SPIRV-Tools-opt")


def bundle_libraries(packages: Path, bundle: Path) -> None:
    names = {file.name: f"libvk-{name}.so" for name in LIBRARIES for file in packages.glob(f"lib/lib{name}.so*")}
    replacements = [word for pair in names.items() for word in ("--replace-needed", *pair)]
    for name in LIBRARIES:
        copy = shutil.copyfile(packages / f"lib/lib{name}.so", bundle / f"libvk-{name}.so")
        for change in (["--set-soname", copy.name], ["--set-rpath", "$ORIGIN"], replacements):
            run(packages / "bin/patchelf", *change, copy)


def bundle_licences(packages: Path, bundle: Path) -> None:
    """conda keeps a package's licences in its cache."""
    for name in ("glslang", "spirv-tools"):
        record = json.loads(next(packages.glob(f"conda-meta/{name}-[0-9]*.json")).read_text())
        shutil.copytree(Path(record["extracted_package_dir"], "info/licenses"), bundle / "licences" / name)


def fetch(folder: Path) -> None:
    packages, draft = folder / "packages", folder / "draft"
    if (folder / "bundle").exists():
        return
    install(packages, ["glslang=16", "libvulkan-headers", "patchelf"])
    shutil.rmtree(draft, ignore_errors=True)
    draft.mkdir()
    bundle_libraries(packages, draft)
    bundle_licences(packages, draft)
    draft.rename(folder / "bundle")


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    fetch(Path(sys.argv[1]).resolve())
