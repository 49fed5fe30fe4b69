"""Tiny language models, just wide enough for a block of a K-quant."""

import itertools

import torch
import transformers

from tests.large_models.gguf_files import FORMATS, write_model

SIZES = {
    "vocab_size": 96,
    "hidden_size": 256,
    "intermediate_size": 256,
    "num_hidden_layers": 1,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 64,
    "initializer_range": 0.1,
    "eos_token_id": None,
}
CONFIGS = {
    "llama": SIZES,
    "qwen2": SIZES | {"tie_word_embeddings": True},
    "gemma3_text": SIZES,  # Its embedding reads its weight's dtype.
    "gpt2": {"vocab_size": 96, "n_embd": 256, "n_layer": 1, "n_head": 4, "n_positions": 32, "eos_token_id": None},
    "qwen3_moe": SIZES | {"num_experts": 3, "num_experts_per_tok": 2, "moe_intermediate_size": 256},
    "bloom": {"vocab_size": 96, "hidden_size": 256, "n_layer": 1, "n_head": 4, "eos_token_id": None},
    "qwen3_5_text": SIZES
    | {"num_hidden_layers": 2, "layer_types": ["linear_attention", "full_attention"]}
    | {"linear_num_key_heads": 2, "linear_num_value_heads": 4, "linear_key_head_dim": 16, "linear_value_head_dim": 64},
}
PROMPT = torch.tensor([[5, 17, 3, 90, 41], [8, 8, 60, 2, 33]])


def tiny_model(kind="llama", **changes):
    config = transformers.AutoConfig.for_model(kind, **CONFIGS[kind] | changes)
    return transformers.AutoModelForCausalLM.from_config(config).eval()


def in_turn(formats=FORMATS):
    """Gives each tensor the next format, as a real file mixes them. Experts share one."""
    turns = itertools.cycle(formats)
    return lambda name: formats[-1] if "_exps" in name else next(turns)


def gguf_loader(folder, kind="llama", formats=FORMATS, **changes):
    """Writes a file, and returns a function that loads it."""
    model = tiny_model(kind, **changes)
    path = write_model(folder / f"{kind}.gguf", model, in_turn(formats))

    def load(**options):
        options = {"config": model.config, "gguf_file": path.name} | options
        return transformers.AutoModelForCausalLM.from_pretrained(folder, **options)

    return load


def expanded(load, **options):
    """The model as transformers loads it by itself."""
    return load(quantization_config=transformers.GgufConfig(dequantize=True), **options)


def packed_names(model):
    return {name for name, weight in model.named_parameters(remove_duplicate=False) if hasattr(weight, "codes")}
