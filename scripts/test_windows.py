"""Takes the Windows build as far as a Debian machine can, with MinGW and Wine.

    python scripts/test_windows.py [VERSION]

It runs the runtime's tests, on this machine's lavapipe. It compiles the rest against the headers of PyTorch's wheel,
but cannot link that, since MinGW and MSVC name symbols differently. So it looks for each import in the wheel's DLLs.
"""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

from create_environment import run
from cross_build import CROSS, configure, debian_sources
from pytorch_wheels import VERSIONS, fetch_torch

MINGW = "x86_64-w64-mingw32"
PYTORCH_NAME = re.compile(r"(at|c10|c10d|caffe2|torch|libkineto)::.*")
# PyTorch's headers call a function in its place.
NOT_WITH_MSVC = {"c10::impl::raw_local_dispatch_key_set"}


def output_of(*command: str | Path, text: str = "", check: bool = True) -> list[str]:
    return subprocess.run(command, input=text, capture_output=True, text=True, check=check).stdout.splitlines()


def run_runtime_tests(folder: Path) -> None:
    run("ninja", "-C", folder, "runtime_tests")
    # Wine loads the Vulkan loader by its name, and the environment's finds the environment's lavapipe.
    loader = CROSS / "loader"
    loader.mkdir(exist_ok=True)
    if not (loader / "libvulkan.so.1").is_symlink():
        (loader / "libvulkan.so.1").symlink_to(Path(sys.prefix, "lib/libvulkan.so.1"))
    os.environ.update(WINEPREFIX=str(CROSS / "wine"), WINEDEBUG="-all", LD_LIBRARY_PATH=str(loader), LC_ALL="C.UTF-8")
    os.environ["WINEDLLOVERRIDES"] = "winedbg.exe=d"  # After a crash it would wait for a click.
    os.environ["TORCH_VK_CACHE_DIR"] = r"C:\tëst\缓存"
    # Wine's Vulkan needs a display, even to compute.
    run("xvfb-run", "--auto-servernum", "wine", folder / "tests/runtime/runtime_tests.exe", "--gtest_brief")


def bare_name(declaration: str) -> str:
    """The qualified name alone: the two compilers' types, such as those of the standard library, differ."""
    text = re.sub(r"operator(\(\)|[^\w\s(]+)", lambda found: "operator" + found[1].encode().hex(), declaration)
    for innermost in (r"\[abi:\w+\]", r"<[^<>]*>", r"\([^()]*\)"):
        while re.search(innermost, text):
            text = re.sub(innermost, " " if "(" in innermost else "", text)
    names = [word.lstrip("*&") for word in text.split() if "::" in word]
    return names[-1] if names else ""


def exported_names(torch: Path) -> set[str]:
    table = output_of("llvm-readobj", "--coff-exports", torch / "lib/c10.dll", torch / "lib/torch_cpu.dll")
    mangled = "\n".join(re.findall(r"Name: (\?\S+)", "\n".join(table)))
    # It fails for the few names that it cannot read, and goes on with the others.
    return set(map(bare_name, output_of("llvm-undname", text=mangled, check=False)))


def check_imports(folder: Path, torch: Path) -> None:
    outputs = (Path(entry["output"]) for entry in json.loads((folder / "compile_commands.json").read_text()))
    objects = [folder / path for path in outputs if "torch_vk.dir" in path.parts and path.suffix == ".obj"]
    run("ninja", "-C", folder, "-k", "0", *(path.relative_to(folder) for path in objects))

    def symbols(kind: str) -> set[str]:
        lines = output_of("llvm-nm", "--format=just-symbols", kind, *objects)
        return {line.removeprefix("__imp_") for line in lines}

    needed = output_of("c++filt", text="\n".join(symbols("--undefined-only") - symbols("--defined-only")))
    # MSVC makes these tables in each library that uses a class.
    names = {bare_name(line) for line in needed if not line.startswith(("vtable for", "typeinfo for"))}
    imports = set(filter(PYTORCH_NAME.fullmatch, names)) - NOT_WITH_MSVC
    if missing := imports - exported_names(torch):
        sys.exit("PyTorch's DLLs do not export:\n  " + "\n  ".join(sorted(missing)))
    print(f"PyTorch's DLLs export all {len(imports)} names that we import.")


def main() -> None:
    if not all(map(shutil.which, (f"{MINGW}-g++-posix", "llvm-undname", "wine", "xvfb-run"))):
        sys.exit("This needs: apt install g++-mingw-w64-x86-64-posix llvm wine wine64 xauth xvfb")
    torch = fetch_torch(sys.argv[1] if len(sys.argv) > 1 else VERSIONS[-1], "win_amd64")
    folder = configure(
        "windows",
        torch,
        CMAKE_SYSTEM_NAME="Windows",
        CMAKE_C_COMPILER=f"{MINGW}-gcc-posix",
        CMAKE_CXX_COMPILER=f"{MINGW}-g++-posix",
        CMAKE_CXX_FLAGS="-DNDEBUG -Wa,-mbig-obj -Wno-attributes",
        CMAKE_EXE_LINKER_FLAGS="-static",
        GOOGLETEST_SOURCE_DIR=debian_sources("googletest")[0],
    )
    run_runtime_tests(folder)
    check_imports(folder, torch)


if __name__ == "__main__":
    main()
