"""`python -m torch_vk`: prints versions, devices and what is wrong. The exit status is 1 without a usable device."""

import argparse
import sys

from torch_vk import vk

argparse.ArgumentParser(prog="python -m torch_vk", description=__doc__).parse_args()
print(vk.show_config())
sys.exit(0 if vk.is_available() else 1)
