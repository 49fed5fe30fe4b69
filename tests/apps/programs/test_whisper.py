import pytest
import torch
import whisper

from tests.apps.tiny import save_whisper
from tests.apps.watch import watching

SOUND = (torch.linspace(0, 90, 32000) ** 2).sin().numpy()
OPTIONS = {"temperature": 0, "sample_len": 6, "no_speech_threshold": None, "without_timestamps": True}
ONE_WINDOW = OPTIONS | {"clip_timestamps": [0, 2]}

pytestmark = pytest.mark.filterwarnings("ignore:FP16 is not supported on CPU")


def transcribe(path, device=None, **options):
    with watching(torch.nn.Linear) as seen:
        result = whisper.load_model(path, device).transcribe(SOUND, **ONE_WINDOW, **options)
    return result["language"], result["segments"][0], seen


@pytest.mark.quick
def test_transcribing_takes_the_device_and_float16(tmp_path):
    path = save_whisper(tmp_path)
    language, segment, seen = transcribe(path)
    expected_language, expected, seen_on_cpu = transcribe(path, "cpu")
    assert (seen, seen_on_cpu) == ({("vk", torch.float16)}, {("cpu", torch.float32)})
    assert (language, segment["tokens"]) == (expected_language, expected["tokens"])
    assert segment["avg_logprob"] == pytest.approx(expected["avg_logprob"], rel=1e-2)


def test_beams_and_word_timestamps(tmp_path):
    path, options = save_whisper(tmp_path), {"fp16": False, "beam_size": 2, "word_timestamps": True, "language": "en"}
    _, segment, seen = transcribe(path, **options)
    _, expected, _ = transcribe(path, "cpu", **options)
    assert seen == {("vk", torch.float32)}
    assert segment["tokens"] == expected["tokens"]
    assert expected["words"]
    assert segment["words"] == [pytest.approx(word, rel=1e-4) for word in expected["words"]]
