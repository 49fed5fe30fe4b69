import json
import os
import subprocess
from collections import defaultdict

import pytest
import torch

import torch_vk  # noqa: F401

pytest.register_assert_rewrite("tests.support")

from tests.support.shares import share  # noqa: E402

collect_ignore = ["apps"]  # `make test-apps` installs what these need.


def pytest_addoption(parser):
    def names(text):
        return text.split(",")

    parser.addoption("--full", action="store_true", help="take every op_db entry, dtype and sample, not a seeded few")
    parser.addoption("--entries", type=names, help="take only these op_db entries, such as 'fft.*,sum'")
    parser.addoption("--dtypes", type=names, help="take op_db entries in these dtypes, such as 'float16,bool'")
    parser.addoption("--samples", type=int, help="take this many samples of each op_db entry")
    parser.addoption("--seed", help="choose the shares of op_db and the like; by default the commit chooses")
    parser.addoption("--part", help="take one of several equal runs of the tests, such as '2/16'")
    parser.addoption("--results", help="append a line of JSON for each test to this file")


class Results:
    """Writes each outcome as it comes, so that the file survives a crash. xdist reports a dead worker's test too."""

    def __init__(self, path, full):
        self.path, self.full, self.setting = path, full, None

    def pytest_runtest_logreport(self, report):
        if report.when != "call" and report.passed:
            return
        self.setting = self.setting or {
            "device": torch.vk.get_device_name(),
            "torch": torch.__version__,
            "full": self.full,
        }
        gap = getattr(report, "wasxfail", None)
        record = {
            "test": report.nodeid,
            "outcome": "gap" if gap else report.outcome,
            "message": gap or report.longreprtext[-6000:],
            "seconds": round(report.duration, 2),
        }
        with open(self.path, "a") as file:
            file.write(json.dumps(record | dict(report.user_properties) | self.setting) + "\n")


def seed_of_commit(folder):
    """The commit's hash, or "0" for a tree that is no checkout."""
    command = ["git", f"--git-dir={folder / '.git'}", "rev-parse", "HEAD"]
    try:
        return subprocess.run(command, capture_output=True, text=True, check=True).stdout[:8]
    except (OSError, subprocess.CalledProcessError):
        return "0"


def pytest_report_header(config):
    return f"seeded shares: --seed {config.option.seed}"


def pytest_terminal_summary(terminalreporter, exitstatus, config):
    if exitstatus == pytest.ExitCode.TESTS_FAILED:
        terminalreporter.write_line(pytest_report_header(config))


@pytest.hookimpl(optionalhook=True)
def pytest_configure_node(node):
    """The workers of xdist must collect the same tests, even if a commit is made as they start."""
    node.workerinput["seed"] = node.config.option.seed


def pytest_configure(config):
    given = getattr(config, "workerinput", {}).get("seed", config.option.seed)
    config.option.seed = given or seed_of_commit(config.rootpath)
    if (path := config.getoption("--results")) and "PYTEST_XDIST_WORKER" not in os.environ:
        config.pluginmanager.register(Results(path, config.getoption("--full") and not config.getoption("--samples")))


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(config, items):
    cases = defaultdict(list)
    for item in items:
        if marker := item.get_closest_marker("share"):
            cases[item.function, marker.args[0]].append(item)
    left_out = set()
    for (_, count), group in cases.items():
        left_out |= set(group) - set(share(config, group, min(count, len(group))))
    items[:] = [item for item in items if item not in left_out]

    if part := config.getoption("--part"):
        number, count = map(int, part.split("/"))
        items[:] = items[len(items) * (number - 1) // count : len(items) * number // count]


@pytest.fixture(autouse=True)
def seeded_and_synchronized():
    """A validation message or an index error then fails the test that caused it."""
    torch.manual_seed(0)
    yield
    torch.vk.synchronize()
