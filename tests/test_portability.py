"""The source calls the operating system in one file, which has a form for each."""

import re
from pathlib import Path

SOURCES = Path(__file__).parent.parent / "csrc"
LIBRARIES = ("ATen/", "c10/", "torch/", "glslang/", "libkineto.h", "output_base.h")


def test_only_one_file_includes_a_system_header():
    def includes_one(path):
        headers = re.findall(r"#include <(.*\.h)>", path.read_text())
        return any(not header.startswith(LIBRARIES) for header in headers)

    paths = [*SOURCES.rglob("*.cpp"), *SOURCES.rglob("*.h")]
    assert [path.name for path in paths if includes_one(path)] == ["platform.cpp"]
