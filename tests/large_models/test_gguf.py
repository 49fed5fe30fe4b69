"""GGUF files in transformers and diffusers, beside the same files as those libraries expand them on the CPU."""

import copy
import tracemalloc

import pytest
import torch

gguf = pytest.importorskip("gguf")

from tests.large_models.gguf_files import FORMATS, quantize, write_tensors  # noqa: E402
from tests.large_models.models import CONFIGS, PROMPT, expanded, gguf_loader, in_turn, packed_names  # noqa: E402
from tests.models.compare import assert_outputs_match  # noqa: E402
from tests.support import assert_close, noise  # noqa: E402
from tests.support.memory import settle  # noqa: E402
from torch_vk._gguf.weight import _warn_of_products_on_the_cpu  # noqa: E402


@pytest.fixture(scope="module")
def load_llama(tmp_path_factory):
    torch.manual_seed(0)
    return gguf_loader(tmp_path_factory.mktemp("gguf"))


def logits_of(model):
    return model(PROMPT.to(model.device)).logits


@pytest.mark.parametrize(("format", "error"), [*zip(FORMATS, [0.01, 0.11, 0.09, 0.05, 0.025], strict=True)])
def test_the_tests_quantizer_keeps_the_values(format, error):
    values = noise(4, 512).numpy()
    restored = gguf.dequantize(quantize(values, format), gguf.GGMLQuantizationType[format])
    assert (restored - values).std() < error


@pytest.mark.parametrize("kind", [kind for kind in CONFIGS if kind != "bloom"])
def test_every_matrix_stays_packed_and_gives_the_expanded_models_logits(kind, tmp_path):
    # transformers itself reads no Q4_0 for Qwen3.5.
    load = gguf_loader(tmp_path, kind, [each for each in FORMATS if each != "Q4_0" or kind != "qwen3_5_text"])
    model, reference = load(device_map="vk"), expanded(load)
    matrices = {name for name, weight in reference.named_parameters(remove_duplicate=False) if weight.dim() > 1}
    # A router, a convolution, and a matrix whose columns the file has in another order.
    dense = {name for name in matrices if name.endswith(("mlp.gate.weight", "conv1d.weight", "attn.out_proj.weight"))}
    assert matrices - dense <= packed_names(model)
    assert (model.lm_head.weight is model.get_input_embeddings().weight) == reference.config.tie_word_embeddings
    with torch.no_grad():
        assert_outputs_match(logits_of(model), logits_of(reference))
    options = {"max_new_tokens": 3, "do_sample": False}
    with torch.inference_mode():
        assert torch.equal(model.generate(PROMPT.vk(), **options).cpu(), reference.generate(PROMPT, **options))


def test_a_model_is_never_expanded_on_its_way_to_the_device(load_llama, tmp_path):
    load = gguf_loader(tmp_path, vocab_size=8192)
    size, dense_size = (tmp_path / "llama.gguf").stat().st_size, 4 * 8192 * 256
    load_llama()  # Imports.
    before = settle()
    tracemalloc.start()  # It sees NumPy's memory, in which gguf expands.
    try:
        model = load().to("vk")
        logits_of(model)
        assert tracemalloc.get_traced_memory()[1] < dense_size
    finally:
        tracemalloc.stop()
    assert size * 0.9 < torch.vk.memory_allocated() - before
    assert torch.vk.max_memory_allocated() - before < size + dense_size / 2


def test_a_model_moves_between_devices_and_dtypes(load_llama, caplog):
    model, expected = load_llama(), logits_of(expanded(load_llama))
    names = packed_names(model)
    _warn_of_products_on_the_cpu.cache_clear()
    assert_close(logits_of(model), expected)
    assert caplog.text.count('device_map="cpu"') == 1
    assert_outputs_match(logits_of(copy.deepcopy(model.to("vk"))), expected)
    with torch.autocast("vk", torch.float16):
        assert (logits_of(model).cpu() - expected).abs().max() < 0.02 * expected.abs().max()
    assert_close(logits_of(model.cpu()), expected)
    for parameter in [*model.parameters(), *model.buffers()]:  # As diffusers offloads a text encoder.
        parameter.data = parameter.data.to("vk")
    assert_outputs_match(logits_of(model), expected)
    assert logits_of(model.to(torch.bfloat16)).dtype == torch.bfloat16
    assert packed_names(model) == names


def test_a_device_map_counts_packed_bytes_and_may_keep_layers_on_the_cpu(load_llama):
    expected = logits_of(expanded(load_llama))
    model = load_llama(device_map="auto", max_memory={0: 1 << 20, "cpu": 1 << 30})  # Half of the expanded size.
    assert {weight.device.type for weight in model.parameters()} == {"vk"}
    places = {"model.embed_tokens": 0, "model.rotary_emb": 0, "model.norm": 0, "lm_head": 0, "model.layers": "cpu"}
    with torch.no_grad():
        assert_outputs_match(logits_of(load_llama(device_map=places)), expected)
    assert not packed_names(load_llama(device_map="cpu"))


@pytest.mark.parametrize(("kind", "formats"), [("llama", ["Q5_0", "Q4_K", "F16", "Q4_1", "BF16"]), ("bloom", ["Q8_0"])])
def test_what_cannot_stay_packed_is_expanded(kind, formats, tmp_path):
    load = gguf_loader(tmp_path, kind, formats)
    model = load(device_map="vk")
    tensors = gguf.GGUFReader(tmp_path / f"{kind}.gguf").tensors
    assert len(packed_names(model)) == sum(tensor.tensor_type.name == "Q4_K" for tensor in tensors)
    assert_outputs_match(logits_of(model), logits_of(expanded(load)))


def test_the_config_comes_from_the_file_and_a_tensor_that_contradicts_it_is_named(load_llama):
    model = load_llama(config=None, device_map="vk")
    assert_outputs_match(logits_of(model), logits_of(expanded(load_llama, config=None)))
    model.config.intermediate_size = 512
    del model.config.quantization_config
    with pytest.raises(ValueError, match=r"blk\.0\.ffn_gate\.weight .*\(256, 256\).*\(512, 256\)"):
        load_llama(config=model.config)


@pytest.mark.parametrize("device", ["vk", "cpu"])
def test_lora_gets_the_expanded_models_gradients_and_merges_once_expanded(load_llama, device):
    import peft
    from transformers.trainer_utils import validate_quantization_for_training

    def adapted(model):
        torch.manual_seed(0)
        config = peft.LoraConfig(r=2, target_modules="all-linear", init_lora_weights=False)
        return peft.get_peft_model(peft.prepare_model_for_kbit_training(model), config)

    def gradients(model):
        model(tokens := PROMPT.to(model.device), labels=tokens).loss.backward()
        return [parameter.grad for parameter in model.parameters() if parameter.requires_grad]

    model, reference = adapted(load_llama(dtype=torch.bfloat16)).to(device), adapted(expanded(load_llama))
    validate_quantization_for_training(model)
    assert_outputs_match([each.vk() for each in gradients(model)], gradients(reference))
    with pytest.raises(RuntimeError, match=r"packed as Q.*model\.dequantize\(\)"):
        model.merge_adapter()
    model.dequantize(torch.float32)
    assert not packed_names(model)
    assert_outputs_match(logits_of(model.merge_and_unload()).vk(), logits_of(reference))


def test_a_packed_weight_refuses_a_change_but_can_be_replaced(load_llama):
    model, reference = load_llama(device_map="vk"), expanded(load_llama)
    with pytest.raises(RuntimeError, match="packed as Q"):
        model.lm_head.weight[0, 3] = 1
    model.resize_token_embeddings(100, mean_resizing=False)
    assert_outputs_match(logits_of(model)[..., :96], logits_of(reference))


def test_a_state_dict_loads_into_a_packed_model(load_llama, tmp_path):
    model, other = load_llama(device_map="vk"), gguf_loader(tmp_path, initializer_range=0.05)()
    cast = model.lm_head.weight.half()
    values = cast.dequantize()
    model.load_state_dict(other.state_dict())
    assert_outputs_match(logits_of(model), logits_of(other))
    assert torch.equal(cast.dequantize(), values)
    model.lm_head.weight.data.copy_(cast)
    assert torch.equal(model.lm_head.weight.half().dequantize(), values)


@pytest.mark.parametrize("count", [3, 17])
def test_the_experts_that_a_token_chose_stay_packed_if_they_are_few(count, tmp_path):
    experts = gguf_loader(tmp_path, "qwen3_moe")(device_map="vk").model.layers[0].mlp.experts.down_proj
    chosen, x = experts[torch.randint(3, (count,), device="vk")], noise(count, 256, 2)
    expected, before = chosen.cpu().dequantize() @ x, settle()
    assert_outputs_match(torch.bmm(chosen, x.vk()), expected)
    assert count > 16 or torch.vk.max_memory_allocated() - before < 4 * 256 * 256


@pytest.mark.parametrize("format", [*FORMATS, "Q5_1"])
def test_a_diffusers_layer_gives_the_cpus_result_and_keeps_no_expanded_weight(format):
    from diffusers.quantizers.gguf.utils import GGUFLinear, GGUFParameter

    kind = gguf.GGMLQuantizationType[format]
    codes = quantize(noise(40, 512).numpy(), format)
    layer = GGUFLinear(512, 40, bias=True, compute_dtype=torch.float32)
    layer.weight = GGUFParameter(torch.from_numpy(codes), quant_type=kind)
    x, seed, saved = noise(2, 3, 512).requires_grad_(), noise(2, 3, 40), []
    on_cpu = layer(x)
    exact = torch.nn.functional.linear(x, torch.from_numpy(gguf.dequantize(codes, kind)), layer.bias)
    expected = exact, *torch.autograd.grad(exact, x, seed)

    ours = x.detach().vk().requires_grad_()
    with torch.autograd.graph.saved_tensors_hooks(lambda each: saved.append(each) or each, lambda each: each):
        actual = layer.to("vk")(ours)
    # diffusers expands in float16.
    assert (actual.cpu() - on_cpu).abs().max() < 2e-3 * on_cpu.abs().max()
    if format in FORMATS:
        assert_outputs_match([actual, *torch.autograd.grad(actual, ours, seed.vk())], list(expected))
        assert sum(each.nbytes for each in saved) < 4 * 40 * 512


def test_a_diffusers_model_loads_from_a_file(tmp_path):
    import diffusers

    sizes = {"num_layers": 1, "num_single_layers": 1, "attention_head_dim": 64, "num_attention_heads": 4}
    inputs = {"in_channels": 32, "joint_attention_dim": 256, "pooled_projection_dim": 256}
    original = diffusers.FluxTransformer2DModel(**sizes, **inputs, axes_dims_rope=(16, 24, 24))
    original.save_config(tmp_path)
    tensors = [(name, tensor.numpy()) for name, tensor in original.state_dict().items()]
    write_tensors(tmp_path / "flux.gguf", "flux", tensors, in_turn())
    model = diffusers.FluxTransformer2DModel.from_single_file(
        str(tmp_path / "flux.gguf"), config=str(tmp_path), quantization_config=diffusers.GGUFQuantizationConfig()
    )
    arguments = noise(1, 4, 32), noise(1, 3, 256), noise(1, 256), torch.ones(1), noise(4, 3), noise(3, 3)
    with torch.no_grad():
        expected = model(*arguments).sample
        actual = model.to("vk")(*(each.vk() for each in arguments)).sample
    assert (actual.cpu() - expected).abs().max() < 2e-3 * expected.abs().max()
