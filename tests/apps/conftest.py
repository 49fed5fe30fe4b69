"""Keeps the programs from reaching any other host, and from writing to the user's folders."""

import atexit
import os
import shutil
import sys
import tempfile
from pathlib import Path

import matplotlib
import pytest

HOME = Path(tempfile.mkdtemp())
atexit.register(shutil.rmtree, HOME)
STAND_INS = str(Path(__file__).parent / "stand_ins")

# These are read as the libraries are imported.
os.environ.update(
    DO_NOT_TRACK="1",
    HF_HOME=str(HOME),
    HF_HUB_DISABLE_TELEMETRY="1",
    HF_HUB_OFFLINE="1",
    PYTHONPATH=os.pathsep.join(filter(None, [os.environ.get("PYTHONPATH"), STAND_INS])),
    WANDB_MODE="disabled",
    YOLO_AUTOINSTALL="0",
    YOLO_CONFIG_DIR=str(HOME),
    YOLO_OFFLINE="1",
)
sys.path.append(STAND_INS)

# Even offline, ultralytics would ask a server for this font.
(HOME / "Ultralytics").mkdir()
shutil.copy(Path(matplotlib.get_data_path(), "fonts", "ttf", "DejaVuSans.ttf"), HOME / "Ultralytics" / "Arial.ttf")


def refuse_other_hosts(event, arguments):
    """The libraries swallow an `Exception` here, but not a failure."""
    if event == "socket.getaddrinfo" and arguments[0] not in (None, "localhost", "127.0.0.1", "::1"):
        pytest.fail(f"A program looked up {arguments[0]}")


sys.addaudithook(refuse_other_hosts)
