"""`generate` with a static cache compiles and replays by itself, and with an offloaded one gives the same tokens."""

import copy
from unittest import mock

import pytest
import torch

pytest.importorskip("gguf")

from tests.large_models.models import PROMPT, expanded, gguf_loader, tiny_model
from tests.models.compare import assert_outputs_match


@pytest.fixture
def replays():
    with mock.patch.object(torch.vk.Graph, "replay", autospec=True, side_effect=torch.vk.Graph.replay) as replay:
        yield replay
    torch.compiler.reset()


def generate(model, **options):
    options = {"max_new_tokens": 6, "do_sample": False, "output_logits": True} | options
    return model.generate(PROMPT.to(model.device), return_dict_in_generate=True, **options)


def assert_generates_alike(model, reference, cache, **options):
    actual, expected = generate(model, cache_implementation=cache, **options), generate(reference, **options)
    assert torch.equal(actual.sequences.cpu(), expected.sequences)
    assert_outputs_match(actual.logits, expected.logits)
    return actual


def test_a_static_cache_is_replayed_in_every_call(tmp_path, replays):
    load = gguf_loader(tmp_path, "qwen2")
    model, reference, results = load(device_map="vk"), expanded(load), []
    for _ in range(2):  # A result holds its cache, so the next one lies elsewhere.
        before = replays.call_count
        results.append(assert_generates_alike(model, reference, "static"))
        assert replays.call_count - before >= 4

    # `generate` looks for the end one step late, and takes that step back.
    ends = results[0].sequences[:, -3].tolist()
    options = {"max_new_tokens": 6, "do_sample": False, "eos_token_id": ends, "pad_token_id": 0}
    tokens = model.generate(PROMPT.vk(), cache_implementation="static", **options)
    assert torch.equal(tokens.cpu(), reference.generate(PROMPT, **options))
    assert torch.equal(model.cpu().generate(PROMPT, **options), tokens.cpu())


@pytest.mark.parametrize(("cache", "beams"), [("offloaded", 1), ("offloaded", 2), ("offloaded_static", 1)])
def test_an_offloaded_cache_lies_on_the_host(cache, beams):
    reference = tiny_model(num_hidden_layers=3, hidden_size=32, intermediate_size=32, head_dim=8)
    result = assert_generates_alike(copy.deepcopy(reference).to("vk"), reference, cache, num_beams=beams)
    assert [layer.keys.device.type for layer in result.past_key_values.layers[1:]] == ["cpu", "cpu"]
