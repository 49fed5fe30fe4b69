"""Runs each probe in a fresh process, at the cost of a fork: a patch cannot be undone, and imports take seconds.

The server starts with no patch applied and no driver started. It reads a request from each line, and answers it.
"""

import importlib
import json
import os
import sys
import traceback
from unittest import mock

import pytest

from tests.patches import probes
from torch_vk import vk
from torch_vk._patches import choice, registry
from torch_vk._patches.registry import GROUPS


def run(entry, probe, skipped):
    if vk._is_in_bad_fork():
        return "broken", "An import has started the drivers in the server"
    os.environ["TORCH_VK_SKIP_PATCHES"] = entry.name if skipped else ""
    os.environ.update(getattr(probe, "environment", {}))
    for group in GROUPS[: GROUPS.index(entry.group) + 1]:
        registry.install(group)
    if entry.group != "pytorch":
        choice.choose_vk()
    if not (skipped or entry.applied):
        return "broken", entry.misfit
    try:
        probe()
    except pytest.skip.Exception as reason:
        return "skipped", str(reason)
    except (Exception, pytest.fail.Exception):
        return "wrong", traceback.format_exc()
    return "right", ""


def run_in_child(*request):
    reading, writing = os.pipe()
    if (child := os.fork()) == 0:
        try:
            os.write(writing, json.dumps(run(*request)).encode())
        finally:
            os._exit(0)
    os.close(writing)
    with open(reading) as pipe:
        answer = pipe.read()
    status = os.waitpid(child, 0)[1]
    return answer or json.dumps(["wrong" if status else "broken", f"The process ended with status {status}"])


def main():
    answers = open(os.dup(1), "w")  # noqa: SIM115
    os.dup2(2, 1)  # What a probe prints is no answer.
    entries = {entry.name: entry for group in GROUPS for entry in registry.load(group)}
    found = probes.find()
    for line in sys.stdin:
        name, skipped = json.loads(line)
        with mock.patch.object(vk, "is_available", return_value=True):  # diffusers would start the drivers by asking.
            importlib.import_module(entries[name].modules[0])
        print(run_in_child(entries[name], found[name], skipped), file=answers, flush=True)


if __name__ == "__main__":
    main()
