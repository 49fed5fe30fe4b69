import re
import runpy
import sys
from pathlib import Path

import pytest

from tests.support.memory import settle

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture
def run(monkeypatch, capsys):
    def run(name, *arguments):
        monkeypatch.setattr(sys, "argv", [name, *map(str, arguments)])
        runpy.run_path(str(EXAMPLES / name), run_name="__main__")
        return capsys.readouterr().out

    return run


@pytest.mark.pretrained
def test_generate_streams_text_and_reports_its_speed(run):
    printed = run("generate.py", "One, two, three,", "--model", "openai-community/gpt2", "--tokens", 3)
    assert "four, five" in printed
    assert "tokens/s" in printed


@pytest.mark.pretrained
@pytest.mark.share(1)
@pytest.mark.parametrize(("bits", "most_gibibytes"), [(4, 0.12), (8, 0.17)])
def test_generate_quantizes_a_model_as_it_loads(run, bits, most_gibibytes):
    before = settle() / 2**30
    printed = run("generate.py", "Say hello.", "--bits", bits, "--tokens", 2)
    assert "Hello" in printed
    assert float(re.search(r"Memory: (\S+) GiB", printed)[1]) - before < most_gibibytes  # 0.25 in bfloat16.


@pytest.mark.pretrained
def test_finetune_learns_from_a_file_and_saves_the_classifier(run, tmp_path):
    data = tmp_path / "data.csv"
    data.write_text("text,label\n" + "cat,animal\nspoon,thing\n" * 5)
    assert "Accuracy after epoch 3: 100%" in run(
        "finetune.py", "--data", data, "--epochs", 3, "--output", tmp_path / "out"
    )
    assert (tmp_path / "out" / "model.safetensors").exists()


def test_finetune_says_which_columns_it_needs(run, tmp_path, capsys):
    data = tmp_path / "data.csv"
    data.write_text("sentence,class\nhello,1\n")
    with pytest.raises(SystemExit):
        run("finetune.py", "--data", data)
    assert '"text" and "label"' in capsys.readouterr().err
