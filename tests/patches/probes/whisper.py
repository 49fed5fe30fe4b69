import sys
import tempfile
from unittest import mock

import pytest
import torch

from tests.apps.tiny import save_whisper
from tests.patches.probes import in_fresh_process


def whisper_takes_vk():
    import whisper

    with tempfile.TemporaryDirectory() as folder:
        path = save_whisper(folder)
        assert whisper.load_model(path).device.type == "vk"
        assert whisper.load_model(path, "cpu").device.type == "cpu"


def whisper_command_takes_vk():
    from whisper.transcribe import cli

    loading = mock.patch("whisper.load_model", side_effect=StopIteration)
    with loading as load, mock.patch.object(sys, "argv", ["whisper", "a.wav"]), pytest.raises(StopIteration):
        cli()
    assert load.call_args.kwargs["device"] == "vk"


@in_fresh_process(TORCH_VK_DISABLE="float64")
def whisper_aligns_words_without_float64():
    from whisper import timing

    costs = torch.rand(3, 5)
    with mock.patch.object(timing, "dtw_cpu", lambda costs: costs.tolist()):  # numba takes seconds to compile it.
        assert timing.dtw(costs.to("vk")) == costs.tolist()
