"""Whole compiled models: the benchmarks' workloads, shrunk, and pretrained ones."""

import copy
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
from torch._inductor.utils import run_and_get_code

from tests.compile.compare import check
from tests.models.compare import assert_infers_like_cpu, assert_outputs_match, assert_trains_like_cpu, relative_error
from tests.support import counting

SLOW = {"resnet", "gpt2"}


@pytest.mark.parametrize("name", ["mlp", "unet", "resnet", "gpt2", "llama_decode"])
def test_a_workload_compiled_and_then_captured(name, request, monkeypatch):
    if name in SLOW and not request.config.getoption("--full"):
        pytest.skip("takes --full")
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "benchmarks")
    from forms import build

    expected = build(name, "cpu", compiled=False, small=True).form(capture=False).results()
    workload = build(name, "vk", compiled=True, small=True)
    for capture in (False, True):
        with counting() as counts:
            actual = workload.form(capture).results()
        assert counts["fallbacks"] == counts["layout_copies"] == 0
        # One input of a ReLU that rounds to the other side of zero moves ResNet's gradients by 3%.
        tolerance = 5e-2 if name == "resnet" else 1e-4
        assert all(relative_error(*pair, floor=1e-2) <= tolerance for pair in zip(actual, expected, strict=True))


class Mixed(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.convolution, self.norm = torch.nn.Conv2d(3, 16, 3, bias=False), torch.nn.BatchNorm2d(16)
        self.projection = torch.nn.Linear(16, 48)

    def forward(self, x):
        tokens = F.gelu(self.norm(self.convolution(x))).flatten(2).mT
        query, key, value = self.projection(tokens).unflatten(2, (3, 2, 8)).permute(2, 0, 3, 1, 4)
        return F.scaled_dot_product_attention(query, key, value, is_causal=True).log_softmax(-1)


def test_autocast_training_calls_the_tuned_kernels():
    def step(model, forward):
        with torch.autocast("vk", torch.bfloat16):
            y = forward(x)
        y.square().mean().backward()
        return y, [p.grad for p in model.parameters()], list(model.buffers())

    model, x = Mixed().to("vk"), torch.randn(4, 3, 8, 8, device="vk")
    twin = copy.deepcopy(model)
    actual, codes = run_and_get_code(step, twin, torch.compile(twin, fullgraph=True))
    expected = torch.utils._pytree.tree_map(torch.Tensor.cpu, step(model, model))
    assert_outputs_match(actual, expected, tolerance=3e-2)
    for call in ("aten.convolution.default(", "extern_kernels.mm(", "attention_overrideable_backward.default("):
        assert call in "".join(codes)


@pytest.mark.parametrize("ahead", [0, 1])
def test_only_a_causal_mask_becomes_the_flag(ahead):
    def function(x):
        places = torch.arange(12, device=x.device)
        return F.scaled_dot_product_attention(x, x, x, places <= places[:, None] + ahead)

    _, codes = run_and_get_code(check, function, torch.randn(1, 2, 12, 8, requires_grad=True))
    assert [", 0.0, True" in code for code in codes] == [not ahead] * 2


@pytest.mark.parametrize("training", [False, True])
def test_repeated_heads_are_copied_only_for_a_backward_pass(training):
    def function(query, *cache):
        key, value = (x[:, :, None].expand(1, 2, 3, 12, 8).reshape(1, 6, 12, 8) for x in cache)
        return F.scaled_dot_product_attention(query, key, value)

    inputs = [torch.randn(1, heads, 12, 8, requires_grad=training) for heads in (6, 2, 2)]
    _, codes = run_and_get_code(check, function, *inputs)
    assert (".launch(" in codes[0]) == training


def test_a_compiled_optimizer_counts_on_the_host():
    def train(device, wrap):
        weight = torch.nn.Parameter(torch.arange(5.0, device=device))
        step = wrap(torch.optim.AdamW([weight], lr=0.1).step)
        for _ in range(3):
            weight.grad = weight.detach().cos()
            step()
        return weight

    assert_outputs_match(train("vk", torch.compile), train("cpu", lambda step: step))


def test_a_channels_last_convolution_is_traced_with_its_true_strides():
    def function(x, weight):
        return F.conv2d(x, weight).permute(0, 2, 3, 1).view(-1, 4) + 1

    x, weight = torch.randn(2, 3, 5, 5).contiguous(memory_format=torch.channels_last), torch.randn(4, 3, 2, 2)
    assert_outputs_match(torch.compile(function, fullgraph=True)(x.to("vk"), weight.to("vk")), function(x, weight))


def compiled_on_vk(forward):
    compiled = torch.compile(forward, fullgraph=True)
    return lambda model, **inputs: (compiled if next(model.parameters()).is_vk else forward)(model, **inputs)


@pytest.mark.pretrained
def test_a_pretrained_language_model():
    import transformers

    name = "openai-community/gpt2"
    prompt = transformers.AutoTokenizer.from_pretrained(name)("The capital of France is", return_tensors="pt")
    forward = compiled_on_vk(lambda model, **inputs: model(**inputs, use_cache=False).logits)
    assert_infers_like_cpu(transformers.AutoModelForCausalLM.from_pretrained(name), forward=forward, **prompt)


@pytest.mark.pretrained
def test_a_pretrained_classifier_sees_a_cat():
    import timm

    from tests.models.test_pretrained import IMAGENET_CATS, photograph

    model = timm.create_model("hf-hub:timm/resnet18.a1_in1k", pretrained=True)
    image = timm.data.create_transform(**timm.data.resolve_model_data_config(model))(photograph("chelsea"))
    logits = assert_infers_like_cpu(model, forward=compiled_on_vk(lambda model, x: model(x)), x=image[None])
    assert logits.argmax().item() in IMAGENET_CATS


@pytest.mark.pretrained
def test_a_pretrained_encoder_trains():
    import transformers

    from tests.models.test_pretrained import SENTENCES

    name = "sentence-transformers/all-MiniLM-L6-v2"
    batch = transformers.AutoTokenizer.from_pretrained(name)(SENTENCES, padding=True, return_tensors="pt")
    forward = compiled_on_vk(lambda model, **inputs: model(**inputs).last_hidden_state)
    assert_trains_like_cpu(transformers.AutoModel.from_pretrained(name), forward=forward, **batch)
