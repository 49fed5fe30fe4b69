"""Real models in each GGUF format. `make test-models` runs these."""

import pytest
import torch
import transformers

pytest.importorskip("gguf")

from tests.large_models.gguf_files import FORMATS, write_model
from tests.large_models.models import packed_names

pytestmark = pytest.mark.pretrained

TEXT = "The river rose in the night, and by morning the water had reached the steps of the old church."


@torch.no_grad()
def perplexity(model, tokens):
    tokens = tokens.to(model.device)
    return model(tokens, labels=tokens).loss.exp().item()


# Only distilgpt2 has rows that are whole blocks of a K-quant. SmolLM2 is a Llama, whose file reorders rows.
@pytest.mark.share(2)
@pytest.mark.parametrize(
    ("name", "format"),
    [*(("distilbert/distilgpt2", each) for each in FORMATS), ("HuggingFaceTB/SmolLM2-135M-Instruct", "Q4_0")],
)
def test_perplexity_is_the_cpus(name, format, tmp_path, record_property):
    tokens = transformers.AutoTokenizer.from_pretrained(name)(TEXT, return_tensors="pt").input_ids
    original = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    # GPT-2's embeddings do not survive four bits. llama.cpp too gives more to those that are also the last layer.
    path = write_model(tmp_path / "model.gguf", original, lambda name: "Q8_0" if "embd" in name else format)

    def load(device):
        options = {"config": original.config, "gguf_file": path.name, "dtype": torch.float32}
        return transformers.AutoModelForCausalLM.from_pretrained(tmp_path, device_map=device, **options)

    model = load("vk")
    assert packed_names(model) >= {name for name, weight in original.named_parameters() if weight.dim() == 2}
    figures = [perplexity(each, tokens) for each in (model, load("cpu"), original)]
    record_property("perplexities", figures)
    assert figures[0] == pytest.approx(figures[1], rel=1e-4)
    assert figures[0] < 2 * figures[2]
