"""The demo learns on the device, and copes with whatever is in a user's folder."""

import numpy as np
import pytest
import torch
from PIL import Image

from examples import super_resolution as demo
from tests.support import counting


def test_a_short_run_beats_bilinear_and_writes_the_comparison(tmp_path, capsys):
    for path in demo.find_pictures(None)[:3]:
        with Image.open(path) as picture:
            picture.resize((128, 96)).save(tmp_path / path.name)
    with counting() as counts:
        demo.main(["--images", str(tmp_path), "--steps", "60", "--output", str(tmp_path / "out.png")])
    assert counts["dispatches"] > 0
    assert counts["fallbacks"] == 0
    mean = next(line for line in capsys.readouterr().out.splitlines() if line.startswith("mean"))
    bilinear, network, _ = map(float, mean.split()[1:])
    assert network > bilinear + 0.5
    with Image.open(tmp_path / "out.png") as sheet:
        assert sheet.size == (3 * 128, 2 * 96)


@pytest.mark.parametrize(
    ("channels", "dtype", "value"), [((), np.uint8, 51), ((), np.uint16, 51 * 257), ((4,), np.uint8, 51)]
)
def test_grey_and_rgba_pictures_of_odd_sizes_become_rgb(tmp_path, channels, dtype, value):
    Image.fromarray(np.full((49, 61, *channels), value, dtype)).save(tmp_path / "picture.png")
    small, large = demo.read_picture(tmp_path / "picture.png")
    torch.testing.assert_close(small, torch.full((3, 24, 30), 0.2))
    torch.testing.assert_close(large, torch.full((3, 48, 60), 0.2))


def test_a_missing_or_empty_folder_is_named(tmp_path):
    with pytest.raises(SystemExit, match=r"Cannot read the folder .*absent"):
        demo.load_pictures(tmp_path / "absent")
    with pytest.raises(SystemExit, match=f"Found 0 usable pictures in {tmp_path}"):
        demo.load_pictures(tmp_path)


def test_small_and_broken_pictures_are_skipped_with_the_reason(tmp_path, capsys):
    for name, size in [("a.png", (48, 48)), ("b.JPG", (64, 48)), ("tiny.png", (100, 47))]:
        Image.new("RGB", size).save(tmp_path / name)
    (tmp_path / "broken.png").write_text("no picture")
    (tmp_path / "notes.txt").write_text("no picture either")
    training, held_out = demo.load_pictures(tmp_path)
    assert (len(training), list(held_out)) == (1, ["a.png"])
    broken, tiny = capsys.readouterr().err.splitlines()
    assert broken.startswith("Skipping broken.png")
    assert tiny == "Skipping tiny.png: it is 100 x 47, and each side needs 48 pixels."
