"""Language models of transformers, from small random configurations."""

import pytest
import torch
import transformers

from tests.models.compare import assert_infers_like_cpu, assert_outputs_match, assert_trains_like_cpu, on_both

VOCABULARY = 97
TOKENS = {"vocab_size": VOCABULARY, "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
DECODER = {
    "hidden_size": 32,
    "intermediate_size": 48,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
}
CONFIGS = {
    "gpt2": {"n_embd": 32, "n_layer": 2, "n_head": 4, "resid_pdrop": 0.0, "embd_pdrop": 0.0, "attn_pdrop": 0.0},
    "llama": DECODER,
    "mixtral": {**DECODER, "num_local_experts": 4, "output_router_logits": True},
}


def build(name, **options):
    config = transformers.AutoConfig.for_model(name, initializer_range=0.2, **TOKENS, **CONFIGS[name])
    return transformers.AutoModelForCausalLM.from_config(config, **options)


def left_padded_batch():
    mask = (torch.arange(9) >= torch.tensor([[0], [3]])).long()
    return {"input_ids": torch.randint(3, VOCABULARY, mask.shape) * mask, "attention_mask": mask}


def loss_of(model, input_ids, attention_mask):
    labels = input_ids.masked_fill(attention_mask == 0, -100)
    return model(input_ids=input_ids, attention_mask=attention_mask, labels=labels).loss


@pytest.mark.parametrize("name", CONFIGS)
def test_training_step(name):
    assert_trains_like_cpu(build(name), forward=loss_of, **left_padded_batch())


@pytest.mark.parametrize("experts", ["eager", "batched_mm", "grouped_mm"])
def test_every_way_to_run_a_mixture_of_experts(experts):
    assert_trains_like_cpu(build("mixtral", experts_implementation=experts), forward=loss_of, **left_padded_batch())


def test_gradient_checkpointing():
    model = build("llama", attn_implementation="eager")
    model.gradient_checkpointing_enable()
    assert_trains_like_cpu(model, forward=loss_of, **left_padded_batch())


@pytest.mark.parametrize(
    "options",
    [{}, {"num_beams": 3}, {"repetition_penalty": 1.3, "no_repeat_ngram_size": 2}, {"cache_implementation": "static"}],
    ids=["greedy", "beams", "penalties", "static_cache"],
)
def test_generation_gives_the_cpus_tokens(options):
    def generate(model, **batch):
        return model.generate(**batch, max_new_tokens=5, **options)

    assert_infers_like_cpu(build("llama"), forward=generate, **left_padded_batch())


def test_sampling_repeats_with_the_seed_and_keeps_to_the_likeliest_tokens():
    model, prompt = build("llama").to("vk").eval(), torch.randint(3, VOCABULARY, (4, 5)).to("vk")

    def sample(seed):
        torch.manual_seed(seed)
        options = {"do_sample": True, "top_k": 5, "top_p": 0.9, "temperature": 0.8, "eos_token_id": None}
        return model.generate(prompt, max_new_tokens=6, **options).cpu()

    tokens = sample(1)
    assert torch.equal(tokens, sample(1))
    assert not torch.equal(tokens, sample(2))
    likeliest = model.cpu()(tokens).logits[:, 4:-1].topk(5).indices
    assert (likeliest == tokens[:, 5:, None]).any(-1).all()


def test_from_pretrained_loads_onto_the_device(tmp_path):
    model, ids = build("gpt2").eval(), torch.randint(VOCABULARY, (1, 6))
    model.save_pretrained(tmp_path)
    loaded = transformers.AutoModelForCausalLM.from_pretrained(tmp_path, device_map="vk")
    assert loaded.lm_head.weight is loaded.transformer.wte.weight
    assert_outputs_match(loaded(ids.to("vk")).logits, model(ids).logits)


def test_lora_steps():
    peft = pytest.importorskip("peft")
    model = peft.get_peft_model(build("llama"), peft.LoraConfig(r=4, target_modules=["q_proj", "v_proj"]))

    def fine_tune(model, **batch):
        adapters = [parameter for parameter in model.parameters() if parameter.requires_grad]
        optimizer, losses = torch.optim.AdamW(adapters, lr=0.01, eps=1e-4), []
        for _ in range(3):
            optimizer.zero_grad()
            losses.append(loss_of(model, **batch))
            losses[-1].backward()
            optimizer.step()
        return losses, adapters

    actual, expected, _ = on_both(fine_tune, model, **left_padded_batch())
    assert_outputs_match(actual, expected)
    assert actual[0][-1] < actual[0][0]
