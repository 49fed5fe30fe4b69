"""The probes that `make test` skips, or runs on an older release. None may be skipped here."""

import sys
from pathlib import Path

import pytest

from tests.patches.test_table import ENTRIES, check_patch, in_fresh_process  # noqa: F401
from torch_vk._patches.versions import distribution_of

ENVIRONMENT = (Path(__file__).parents[2] / "environment.yml").read_text().split()
EVERYWHERE = {"torch", *sys.stdlib_module_names, *ENVIRONMENT} - {"accelerate", "transformers"}


@pytest.mark.parametrize(
    "entry",
    [entry for entry in ENTRIES if entry.wanted and distribution_of(entry.modules[0]) not in EVERYWHERE],
    ids=lambda entry: entry.name,
)
def test_the_patch_fits_and_is_needed(entry, in_fresh_process):  # noqa: F811
    check_patch(entry, in_fresh_process)
