"""Models from Hugging Face, moved with `.to("vk")` and nothing else. `make test-models` runs these."""

import functools

import pytest
import torch
import transformers

from tests.models.compare import assert_infers_like_cpu, assert_outputs_match, assert_trains_like_cpu, on_both

pytestmark = pytest.mark.pretrained

GENERATORS = {
    "openai-community/gpt2": (transformers.AutoModelForCausalLM, "The capital of France is"),
    "HuggingFaceTB/SmolLM2-135M-Instruct": (transformers.AutoModelForCausalLM, "The capital of France is"),
    "google-t5/t5-small": (transformers.AutoModelForSeq2SeqLM, "translate English to German: Good morning."),
}
SENTENCES = ["A cat sleeps on the warm sofa.", "The kitten is napping.", "Interest rates rose again."]


def photograph(name):
    from PIL import Image
    from skimage import data

    return Image.fromarray(getattr(data, name)())


def logits_of(model, **inputs):
    return model(**inputs).logits


@pytest.fixture(scope="module", params=GENERATORS)
def generator(request):
    """A model on the CPU, the same on the device, and a prompt."""
    kind, text = GENERATORS[request.param]
    load = functools.partial(kind.from_pretrained, request.param, dtype=torch.float32)
    prompt = transformers.AutoTokenizer.from_pretrained(request.param)(text, return_tensors="pt")
    return load(), load().to("vk"), prompt.input_ids


def generate(model, prompt, **options):
    result = model.generate(prompt, max_new_tokens=4, output_logits=True, return_dict_in_generate=True, **options)
    return result.sequences, result.logits


@pytest.mark.parametrize("beams", [1, 3])
def test_search_gives_the_cpus_tokens_and_logits(generator, beams):
    model, twin, prompt = generator
    assert_outputs_match(generate(twin, prompt.to("vk"), num_beams=beams), generate(model, prompt, num_beams=beams))


def test_sampling_draws_from_the_cpus_likeliest_tokens(generator):
    model, twin, prompt = generator
    tokens, logits = generate(twin, prompt.to("vk"), do_sample=True, top_k=50, top_p=0.95)
    tokens, steps = tokens.cpu(), len(logits)
    inputs = (prompt, None, tokens[:, :-1]) if model.config.is_encoder_decoder else (tokens[:, :-1],)
    expected = model(*inputs).logits[0, -steps:]
    assert_outputs_match(torch.cat(logits), expected)
    assert (expected.topk(50).indices == tokens[0, -steps:, None]).any(-1).all()


def test_device_map_loads_a_model_in_its_own_bfloat16():
    name = "HuggingFaceTB/SmolLM2-135M-Instruct"
    model = transformers.AutoModelForCausalLM.from_pretrained(name, device_map="vk")
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    assert {(p.device.type, p.dtype) for p in model.parameters()} == {("vk", torch.bfloat16)}
    tokens = model.generate(**tokenizer("One, two, three, four,", return_tensors="pt").to("vk"), max_new_tokens=3)
    assert tokenizer.decode(tokens[0]).endswith("five, six")


def test_pipeline_gives_the_cpus_answers():
    ours, theirs = (
        transformers.pipeline("fill-mask", "distilbert/distilbert-base-uncased", device=d) for d in ("vk", "cpu")
    )
    assert ours.model.device.type == "vk"
    for actual, expected in zip(
        ours("Paris is the [MASK] of France."), theirs("Paris is the [MASK] of France."), strict=True
    ):
        assert (actual["token"], actual["score"]) == (expected["token"], pytest.approx(expected["score"], rel=1e-3))


def test_sentence_embeddings():
    def embed(model, **batch):
        total = (model(**batch).last_hidden_state * batch["attention_mask"][..., None]).sum(1)
        return torch.nn.functional.normalize(total)

    name = "sentence-transformers/all-MiniLM-L6-v2"
    model = transformers.AutoModel.from_pretrained(name)
    batch = transformers.AutoTokenizer.from_pretrained(name)(SENTENCES, padding=True, return_tensors="pt")
    cat, kitten, rates = assert_infers_like_cpu(model, forward=embed, **batch)
    assert cat @ kitten > cat @ rates + 0.3
    assert_trains_like_cpu(model, forward=embed, **batch)


def test_fine_tuning_a_classifier():
    def fine_tune(model, **batch):
        optimizer, losses = torch.optim.AdamW(model.parameters(), lr=5e-5, fused=True), []
        for _ in range(3):
            optimizer.zero_grad()
            loss = model(**batch).loss
            loss.backward()
            torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            optimizer.step()
            losses.append(loss.detach())
        return losses

    name = "distilbert/distilbert-base-uncased"
    model = transformers.AutoModelForSequenceClassification.from_pretrained(name)  # In eval mode, so without dropout.
    batch = transformers.AutoTokenizer.from_pretrained(name)(SENTENCES, padding=True, return_tensors="pt")
    assert_trains_like_cpu(model, forward=logits_of, **batch)
    actual, expected, _ = on_both(fine_tune, model, labels=torch.tensor([0, 0, 1]), **batch)
    assert_outputs_match(actual, expected, tolerance=1e-3)
    assert actual[-1] < actual[0]


IMAGENET_CATS = range(281, 286)


def test_resnet_sees_a_cat():
    import timm

    model = timm.create_model("hf-hub:timm/resnet18.a1_in1k", pretrained=True)
    image = timm.data.create_transform(**timm.data.resolve_model_data_config(model))(photograph("chelsea"))
    assert assert_infers_like_cpu(model, image[None]).argmax().item() in IMAGENET_CATS


def test_vision_transformer_sees_a_cat():
    name = "google/vit-base-patch16-224"
    model = transformers.AutoModelForImageClassification.from_pretrained(name)
    inputs = transformers.AutoImageProcessor.from_pretrained(name)(photograph("chelsea"), return_tensors="pt")
    assert assert_infers_like_cpu(model, forward=logits_of, **inputs).argmax().item() in IMAGENET_CATS


def test_detr_finds_a_person():
    name = "facebook/detr-resnet-50"
    model = transformers.AutoModelForObjectDetection.from_pretrained(name)
    processor = transformers.AutoImageProcessor.from_pretrained(name, size={"shortest_edge": 224, "longest_edge": 224})

    def detect(model, **inputs):
        outputs = model(**inputs)
        return outputs.logits, outputs.pred_boxes, processor.post_process_object_detection(outputs, 0.9)[0]["labels"]

    *_, labels = assert_infers_like_cpu(
        model, forward=detect, **processor(photograph("astronaut"), return_tensors="pt")
    )
    assert model.config.label2id["person"] in labels.tolist()


def test_whisper_gives_the_cpus_tokens_and_logits():
    name = "openai/whisper-tiny"
    model = transformers.AutoModelForSpeechSeq2Seq.from_pretrained(name)
    chirp = torch.linspace(0, 60, 16_000).square().sin().numpy()
    inputs = transformers.AutoProcessor.from_pretrained(name)(chirp, sampling_rate=16_000, return_tensors="pt")
    assert_infers_like_cpu(model, inputs.input_features, forward=functools.partial(generate, language="en"))
