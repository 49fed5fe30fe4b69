"""The benchmark's pipeline, shrunk, through the example."""

import runpy
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

from tests.support import counting

ROOT = Path(__file__).parents[2]


def test_the_example_draws_the_picture_of_the_cpu_with_and_without_offload(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    from stable_diffusion import make_pipeline

    pipeline, output = make_pipeline("cpu", torch.float16, small=True), tmp_path / "picture.png"
    pipeline.save_pretrained(tmp_path)
    latents = torch.randn(1, 4, 4, 4, dtype=torch.float16, generator=torch.Generator().manual_seed(0)).float()
    expected = np.asarray(
        pipeline.to(dtype=torch.float32)("astronaut", num_inference_steps=2, latents=latents).images[0]
    )
    assert expected.std() > 20

    for offload in ([], ["--offload", "model"], ["--offload", "layer"]):
        arguments = ["astronaut", "--model", tmp_path, "--steps", 2, "--output", output, *offload]
        monkeypatch.setattr(sys, "argv", ["text_to_image.py", *map(str, arguments)])
        with counting() as counts:
            runpy.run_path(str(ROOT / "examples" / "text_to_image.py"), run_name="__main__")
        assert counts["dispatches"] > 0 == counts["fallbacks"]
        assert np.asarray(Image.open(output), float) == pytest.approx(expected, abs=2)  # Of 255.
        output.unlink()
