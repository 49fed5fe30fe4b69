"""A compiler whose libraries run on glibc 2.28 with the C++ library of its day, as PyTorch's own do.

It links that old C++ library first, and takes what that lacks from a static copy of its own newer one.
"""

import io
import platform
import re
import shutil
import struct
import subprocess
from collections import defaultdict
from pathlib import Path

from create_environment import install, run

TAG = f"manylinux_2_28_{platform.machine()}"
SUPPLEMENT = "libvk-stdc++.so"


def rename_new_versions(library: Path) -> None:
    """Renames the versions of symbols that the old C++ library lacks, so that only the supplement has them."""
    from elftools.elf.elffile import ELFFile  # It comes with auditwheel, which other systems do without.
    from elftools.elf.hash import ELFHashTable

    contents = library.read_bytes()
    needs = ELFFile(io.BytesIO(contents)).get_section_by_name(".gnu.version_r").data()
    renamed_needs = needs
    for old in set(re.findall(rb"GLIBCXX_3\.4\.(?:2[5-9]|3\d)", contents)):
        new = old.replace(b"GLIBCXX", b"VKSTDXX")
        contents = contents.replace(old, new)
        renamed_needs = renamed_needs.replace(*(struct.pack("=I", ELFHashTable.elf_hash(name)) for name in (old, new)))
    library.write_bytes(contents.replace(needs, renamed_needs))


class OldLinux:
    def __init__(self, folder: Path) -> None:
        system = "linux-64" if platform.machine() == "x86_64" else f"linux-{platform.machine()}"
        # Later versions of GCC would also bring their own standard streams from the static copy.
        for name, packages in {
            "compiler": [f"gxx_impl_{system}=12", f"sysroot_{system}=2.28"],
            "library": ["libstdcxx-ng=7.5"],
        }.items():
            if not (folder / name).exists():
                install(folder / name, packages)
        self.compiler = folder / f"compiler/bin/{platform.machine()}-conda-linux-gnu-g++"
        static = next(folder.glob("compiler/**/libstdc++.a"))
        self.libraries = [str(folder / "library/lib/libstdc++.so.6"), str(static)]

    def supplement(self, bundle: Path) -> None:
        """Lets libraries that need a newer C++ library run with the old one, through one that adds the rest."""
        users, supplement = sorted(bundle.glob("*.so")), bundle / SUPPLEMENT
        for user in users:
            rename_new_versions(user)
        table = subprocess.run(["objdump", "-T", *users], capture_output=True, text=True, check=True).stdout
        versions = defaultdict(set)
        for version, symbol in re.findall(r"\*UND\*.*\(((?:GLIBCXX|VKSTDXX|CXXABI)_[\d.]+)\) +(\S+)", table):
            versions[version].add(symbol)
        script = bundle / "versions"
        nodes = (f"{version} {{ {'; '.join(sorted(symbols))}; }};\n" for version, symbols in versions.items())
        script.write_text("".join(nodes) + "PRIVATE { local: *; };\n")
        wanted = [f"-Wl,--undefined={symbol}" for symbols in versions.values() for symbol in sorted(symbols)]
        options = f"-Wl,--version-script={script},--soname={SUPPLEMENT},--gc-sections,--strip-all"
        run(self.compiler, "-shared", "-o", supplement, options, *wanted, *self.libraries)
        script.unlink()
        run("patchelf", "--remove-rpath", supplement)
        for user in users:
            run("patchelf", "--replace-needed", "libstdc++.so.6", SUPPLEMENT, user)

    def glslang(self, fetched: Path, folder: Path) -> Path:
        """A copy of a folder of fetch_glslang.py that runs there too."""
        shutil.rmtree(folder, ignore_errors=True)
        self.supplement(shutil.copytree(fetched / "bundle", folder / "bundle"))
        (folder / "packages").symlink_to(fetched / "packages")
        return folder
