"""`python -m torch_vk`: prints versions, devices and what is wrong. The exit status is 1 without a usable device."""

import argparse
import sys

from torch_vk import vk
from torch_vk._commands import bench, check, run, tune
from torch_vk._patches import report


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m torch_vk", description=__doc__)
    commands = parser.add_subparsers(dest="command", title="optional commands")
    modules = {"bench": bench, "check": check, "run": run, "tune": tune}
    for name, module in modules.items():
        module.add_arguments(commands.add_parser(name, help=module.__doc__, description=module.__doc__))
    arguments = parser.parse_args()
    if arguments.command == "run":
        return run.main(arguments)
    print(vk.show_config(), flush=True)
    if not vk.is_available():
        return 1
    if arguments.command:
        return int(modules[arguments.command].main(arguments))
    print()
    for line in report.describe():
        print(line, flush=True)
    return 0


if __name__ == "__main__":
    sys.exit(main())
