import logging
import pathlib
import tempfile
from unittest import mock

import pytest
import torch


def _language_model():
    import transformers

    sizes = {"vocab_size": 8, "hidden_size": 8, "intermediate_size": 8, "num_attention_heads": 1}
    return transformers.LlamaForCausalLM(transformers.LlamaConfig(**sizes, num_hidden_layers=2, eos_token_id=None))


def _generate(model, **options):
    return model.generate(torch.ones(1, 2, dtype=torch.int64, device="vk"), max_new_tokens=3, **options)


def _assert_allocates_only_the_weights(model):
    with tempfile.TemporaryDirectory() as folder:
        model.save_pretrained(folder)
        loaded = type(model).from_pretrained(folder, device_map="vk")
    torch.vk.synchronize()
    assert loaded.device.type == "vk"
    assert torch.vk.memory_stats()["allocated_bytes.all.freed"] < sum(each.nbytes for each in model.parameters()) / 4


def hub_kernels_leave_layers_plain():
    pytest.importorskip("kernels")
    model = _language_model()
    expected = model(torch.ones(1, 2, dtype=torch.int64)).logits
    with mock.patch.object(logging.Logger, "handle") as logged:
        model.to("vk").set_use_kernels(True)
    assert "No kernel mapping" not in str(logged.mock_calls)
    torch.testing.assert_close(model.eval()(torch.ones(1, 2, dtype=torch.int64).vk()).logits.cpu(), expected)


def transformers_loads_weight_by_weight():
    model = _language_model()
    model.resize_token_embeddings(1024, mean_resizing=False)
    _assert_allocates_only_the_weights(model)


def diffusers_loads_weight_by_weight():
    from diffusers import AutoencoderKL

    _assert_allocates_only_the_weights(AutoencoderKL(block_out_channels=(32,)))


def transformers_keeps_gguf_packed():
    pytest.importorskip("gguf")
    from tests.large_models.models import gguf_loader, packed_names

    with tempfile.TemporaryDirectory() as folder:
        assert packed_names(gguf_loader(pathlib.Path(folder))())


def diffusers_multiplies_packed_gguf():
    from diffusers.quantizers.gguf.utils import GGUFLinear, GGUFParameter, gguf

    layer = GGUFLinear(256, 256, compute_dtype=torch.float32, device="meta")
    codes = torch.zeros(256, 8 * 34, dtype=torch.uint8, device="vk")
    layer.weight = GGUFParameter(codes, quant_type=gguf.GGMLQuantizationType.Q8_0)
    layer(torch.ones(1, 256, device="vk"))
    assert torch.vk.max_memory_allocated() < 2 * codes.nbytes


def generate_compiles_with_a_static_cache():
    model = _language_model().to("vk")
    with mock.patch.object(torch, "compile", side_effect=lambda function, **_: function) as compile:
        _generate(model, cache_implementation="static")
    assert compile.call_args.kwargs["mode"] == "reduce-overhead"


def generate_keeps_a_step_ahead():
    model, steps = _language_model().to("vk"), mock.Mock()
    model.register_forward_pre_hook(lambda *_: steps.forward() and None)
    _generate(model, cache_implementation="static", disable_compile=True, streamer=steps)
    assert "forward forward" in " ".join(call[0] for call in steps.method_calls)


def attention_shares_heads_under_a_mask():
    from transformers.integrations.sdpa_attention import sdpa_attention_forward

    query, cache, mask = torch.randn(1, 8, 2, 64), torch.randn(1, 2, 512, 64), torch.rand(1, 1, 2, 512) < 0.5
    layer = mock.Mock(num_key_value_groups=4)
    expected, _ = sdpa_attention_forward(layer, query, cache, cache, mask)
    actual, _ = sdpa_attention_forward(layer, query.vk(), (on_vk := cache.vk()), on_vk, mask.vk())
    torch.testing.assert_close(actual.cpu(), expected)
    assert torch.vk.max_memory_allocated() < 4 * cache.nbytes


def the_offloaded_cache_takes_vk_streams():
    model = _language_model().to("vk")
    assert torch.equal(_generate(model, cache_implementation="offloaded"), _generate(model))
