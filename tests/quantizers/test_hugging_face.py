"""Models that transformers and diffusers quantize as they load them, and fine-tuning with peft."""

import copy

import pytest
import torch
import transformers

from tests.models.compare import assert_outputs_match
from tests.quantizers.support import keep_the_cpu_exact
from tests.quantizers.test_torchao import BYTES, PLAIN
from tests.support import counting

NF4 = {"load_in_4bit": True, "bnb_4bit_quant_type": "nf4"}
CONFIGS = {
    "nf4": transformers.BitsAndBytesConfig(**NF4),
    "fp4, double": transformers.BitsAndBytesConfig(load_in_4bit=True, bnb_4bit_use_double_quant=True),
    "llm.int8": transformers.BitsAndBytesConfig(load_in_8bit=True),
    **{f"torchao {name}": transformers.TorchAoConfig(config) for name, config in BYTES.items()},
}
TOKENS = torch.arange(3, 12)[None]
# One rounding that goes the other way, of an activation or of a nested scale, moves a result by this much.
ERRORS = {"llm.int8": 1e-2, "fp4, double": 1e-3}


def load(source, config, device_map):
    options = {"quantization_config": copy.deepcopy(config)} if config else {}
    model = transformers.AutoModelForCausalLM.from_pretrained(
        source, dtype=torch.float32, device_map=device_map, **options
    )
    return keep_the_cpu_exact(model)


@torch.no_grad()
def logits_of(model):
    return model(TOKENS.to(model.device)).logits


@pytest.mark.parametrize("name", CONFIGS)
def test_transformers_loads_saves_and_reloads(name, saved_llama, tmp_path):
    with counting() as counts:
        logits = logits_of(model := load(saved_llama, CONFIGS[name], "vk"))
    assert counts["fallbacks"] == 0
    assert_outputs_match(logits, logits_of(load(saved_llama, CONFIGS[name], "cpu")), ERRORS.get(name, 1e-4))
    model.save_pretrained(tmp_path)
    assert logits_of(load(tmp_path, None, "vk")).equal(logits)
    assert_outputs_match(logits, logits_of(load(tmp_path, None, "cpu")), ERRORS.get(name, 1e-4))


def dequantized(model, source):
    """The same model on the CPU, with plain weights. torchao has no int4 product there."""
    plain = load(source, None, "cpu")
    for name, layer in model.named_modules():
        if hasattr(weight := getattr(layer, "weight", None), "zero_point"):
            pairs = weight.qdata.cpu()
            codes = torch.stack([pairs << 4 >> 4, pairs >> 4], 2).view(len(pairs), len(weight.scale), -1)
            values = codes * weight.scale.cpu().t()[..., None] + weight.zero_point.cpu().t()[..., None]
            plain.get_submodule(name).weight.data = values.flatten(1)
    return plain


def test_transformers_loads_saves_and_reloads_int4(saved_llama, tmp_path):
    logits = logits_of(model := load(saved_llama, transformers.TorchAoConfig(PLAIN), "vk"))
    assert model.model.layers[0].mlp.up_proj.weight.qdata.shape == (128, 64)
    assert_outputs_match(logits, logits_of(dequantized(model, saved_llama)))
    model.save_pretrained(tmp_path)
    assert logits_of(load(tmp_path, None, "vk")).equal(logits)


@pytest.mark.parametrize("device_map", ["auto", None])
@pytest.mark.parametrize("name", ["nf4", "llm.int8"])
def test_transformers_chooses_the_device(name, device_map, saved_llama):
    torch.ones(1, device="vk")  # A software device is chosen only once the program has used it.
    assert logits_of(load(saved_llama, CONFIGS[name], device_map)).device.type == "vk"


@torch.no_grad()
@pytest.mark.parametrize(("options", "device_map"), [(NF4, None), ({"load_in_8bit": True}, "vk")], ids=str)
def test_diffusers_loads_saves_and_reloads(options, device_map, tmp_path):
    import diffusers

    kind, inputs = diffusers.DiTTransformer2DModel, (torch.randn(1, 4, 4, 4), torch.tensor([5]), torch.tensor([1]))
    plain = kind(2, 32, num_layers=1, sample_size=4, num_embeds_ada_norm=10).eval()
    plain.save_pretrained(tmp_path / "plain")
    on_device, config = [x.vk() for x in inputs], diffusers.BitsAndBytesConfig(**options)
    model = kind.from_pretrained(
        tmp_path / "plain", quantization_config=config, device_map=device_map, dtype=torch.float32
    )
    sample = model(*on_device).sample
    model.save_pretrained(tmp_path / "packed")
    assert kind.from_pretrained(tmp_path / "packed", dtype=torch.float32)(*on_device).sample.equal(sample)
    assert_outputs_match(sample, keep_the_cpu_exact(model).to("cpu")(*inputs).sample, 1e-4 if options is NF4 else 1e-2)


@pytest.mark.parametrize("name", ["nf4", "llm.int8"])
def test_qlora_has_the_cpus_losses(name, saved_llama):
    import bitsandbytes
    import peft

    def losses(device):
        model = peft.prepare_model_for_kbit_training(load(saved_llama, CONFIGS[name], device))
        model = peft.get_peft_model(model, peft.LoraConfig(r=8, target_modules="all-linear")).train()
        generator = torch.Generator().manual_seed(0)
        weights = [weight for weight in model.parameters() if weight.requires_grad]
        for weight in weights:
            weight.data.copy_(torch.randn(weight.shape, generator=generator) / 50)
        optimizer = bitsandbytes.optim.AdamW8bit(weights, 1e-2, min_8bit_size=0)
        for _ in range(4):
            loss = model(TOKENS.to(device), labels=TOKENS.to(device)).loss
            loss.backward()
            optimizer.step()
            optimizer.zero_grad()
            yield loss.item()

    expected = list(losses("cpu"))
    assert expected[-1] < 0.9 * expected[0]
    assert list(losses("vk")) == pytest.approx(expected, rel=1e-4)


def share_inputs_of_int8_layers(ours, theirs):
    """Rounding activations is chaotic: a change of 1e-4 in the input moves the CPU's own perplexity by 4%.

    So each of our layers takes the input that the CPU's had, and must give its output.
    """
    calls = []

    def compare(layer, inputs, output):
        assert_outputs_match(output, calls.pop(0)[1], 1e-3)

    for our_layer, layer in zip(ours.modules(), theirs.modules(), strict=True):
        if type(layer).__name__ == "Linear8bitLt":
            layer.register_forward_hook(lambda _, inputs, output: calls.append((inputs[0], output)))
            our_layer.register_forward_pre_hook(lambda *_: calls[0][0].vk())
            our_layer.register_forward_hook(compare)


@pytest.mark.pretrained
@pytest.mark.share(2)
@torch.no_grad()
@pytest.mark.parametrize("name", [*CONFIGS, "torchao int4"])
def test_a_real_models_perplexity_is_the_cpus(name):
    source = "HuggingFaceTB/SmolLM2-135M-Instruct"
    text = "The capital of France is Paris, and the capital of Italy is Rome."
    tokens = transformers.AutoTokenizer.from_pretrained(source)(text, return_tensors="pt").input_ids
    if name in CONFIGS:
        ours, theirs = (load(source, CONFIGS[name], device) for device in ("vk", "cpu"))
    else:
        (config := copy.copy(PLAIN)).group_size = 64  # Its rows have 576 columns.
        theirs = dequantized(ours := load(source, transformers.TorchAoConfig(config), "vk"), source)
    share_inputs_of_int8_layers(ours, theirs)
    expected, actual = (model(x, labels=x).loss.exp().item() for model, x in [(theirs, tokens), (ours, tokens.vk())])
    print(f"{name}: {actual:.4f} on the device, {expected:.4f} on the CPU")
    assert actual == pytest.approx(expected, rel=3 * ERRORS.get(name, 1e-4))
    assert actual < 30
