"""Real models in each packed format. `make test-models` runs these."""

import pytest
import torch
import transformers

pytest.importorskip("gguf")

from tests.large_models.gguf_files import FORMATS, write_model
from tests.large_models.models import packed_names
from tests.quantizers.support import keep_the_cpu_exact

pytestmark = pytest.mark.pretrained

TEXT = "The river rose in the night, and by morning the water had reached the steps of the old church."


@torch.no_grad()
def perplexity(model, tokens):
    tokens = tokens.to(model.device)
    return model(tokens, labels=tokens).loss.exp().item()


# Only distilgpt2 has rows that are whole blocks of a K-quant. SmolLM2 is a Llama, whose file reorders rows.
@pytest.mark.parametrize(
    ("name", "format"),
    [*(("distilbert/distilgpt2", each) for each in FORMATS), ("HuggingFaceTB/SmolLM2-135M-Instruct", "Q4_0")],
)
def test_a_gguf_file(name, format, tmp_path, record_property):
    tokens = transformers.AutoTokenizer.from_pretrained(name)(TEXT, return_tensors="pt").input_ids
    original = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    path = write_model(tmp_path / "model.gguf", original, lambda _: format)

    def load(device):
        options = {"config": original.config, "gguf_file": path.name, "dtype": torch.float32}
        return transformers.AutoModelForCausalLM.from_pretrained(tmp_path, device_map=device, **options)

    model = load("vk")
    assert packed_names(model) >= {name for name, weight in original.named_parameters() if weight.dim() == 2}
    figures = [perplexity(each, tokens) for each in (model, load("cpu"), original)]
    record_property("perplexities", figures)
    assert figures[0] == pytest.approx(figures[1], rel=1e-4)
    assert figures[0] < 2 * figures[2]


def bitsandbytes(**options):
    pytest.importorskip("bitsandbytes")
    config = transformers.BitsAndBytesConfig(bnb_4bit_compute_dtype=torch.float32, **options)
    return "distilbert/distilgpt2", config


def torchao(name):
    config = getattr(pytest.importorskip("torchao.quantization"), name)()
    return "HuggingFaceTB/SmolLM2-135M-Instruct", transformers.TorchAoConfig(config)


QUANTIZERS = {
    "nf4": lambda: bitsandbytes(load_in_4bit=True, bnb_4bit_quant_type="nf4", bnb_4bit_use_double_quant=True),
    "fp4": lambda: bitsandbytes(load_in_4bit=True),
    "LLM.int8": lambda: bitsandbytes(load_in_8bit=True),
    "int8": lambda: torchao("Int8WeightOnlyConfig"),
    "float8": lambda: torchao("Float8WeightOnlyConfig"),
}


@pytest.mark.parametrize("format", QUANTIZERS)
def test_a_model_that_is_quantized_as_it_loads(format):
    name, config = QUANTIZERS[format]()
    tokens = transformers.AutoTokenizer.from_pretrained(name)(TEXT, return_tensors="pt").input_ids
    with torch.compiler.set_stance("force_eager"):  # Some of bitsandbytes' CPU kernels would compile themselves.
        options = {"quantization_config": config, "dtype": torch.float32, "device_map": "cpu"}
        model = keep_the_cpu_exact(transformers.AutoModelForCausalLM.from_pretrained(name, **options))
        expected = perplexity(model, tokens)
    assert perplexity(model.to("vk"), tokens) == pytest.approx(expected, rel=1e-4)
