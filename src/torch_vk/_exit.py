"""What happens as a process ends."""

import sys

from torch_vk.vk._utils import native


def finish() -> None:
    """Waits for the devices, and reports the kernels' errors that no call has raised. The process then fails."""
    for message in native.finish():
        print(f'An operator on "vk" failed, and the program ended before it could be told: {message}', file=sys.stderr)
