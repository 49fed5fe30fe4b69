"""Writes a transformers model as a GGUF file. The gguf package reads K-quants but cannot make them, so this does."""

import gguf
import numpy as np
from transformers.integrations.ggml import GGUF_CONFIG_MAPPING

FORMATS = ["Q8_0", "Q4_0", "Q4_K", "Q5_K", "Q6_K"]
ARCHITECTURES = {"gemma3_text": "gemma3", "qwen3_moe": "qwen3moe", "qwen3_5_text": "qwen35"}


def _six_bits_or_more(values, largest):
    """A float16 step for each block, and each of its values as a whole number of steps."""
    step = (values.max(1, keepdims=True) / largest).astype(np.float16)
    return step, _codes(np.ceil, values, step.astype(np.float32), 0, largest).astype(np.uint8)


def _codes(rounded, values, step, least, most):
    return rounded(values / np.where(step == 0, 1, step)).clip(least, most)


def _join(fields, width):
    """Packs the second last axis into the bits of bytes, the first field lowest."""
    shifts = width * np.arange(fields.shape[-2], dtype=np.uint8)[:, None]
    return np.bitwise_or.reduce((fields & 2**width - 1) << shifts, -2).reshape(len(fields), -1)


def _with_minimums(blocks, bits):
    parts, top = blocks.reshape(-1, 8, 32), 2**bits - 1
    offset_step, offsets = _six_bits_or_more(-parts.min(2).clip(max=0), 63)
    raised = parts + (offset_step.astype(np.float32) * offsets)[..., None]
    step, scales = _six_bits_or_more(raised.max(2) / top, 63)
    codes = _codes(np.round, raised, (step.astype(np.float32) * scales)[..., None], 0, top).astype(np.uint8)
    heads = [each[:, :4] | each[:, 4:] >> 4 << 6 for each in (scales, offsets)]
    tails = _join(np.stack([scales[:, 4:], offsets[:, 4:]], 1), 4)
    fifth_bits = [_join(codes >> 4, 1)] if bits == 5 else []
    nibbles = _join(codes.reshape(-1, 4, 2, 32), 4)
    return np.hstack([step.view(np.uint8), offset_step.view(np.uint8), *heads, tails, *fifth_bits, nibbles])


def _six_bits(blocks):
    parts = blocks.reshape(-1, 16, 16)
    step, scales = _six_bits_or_more(np.abs(parts).max(2) / 31, 127)
    codes = (_codes(np.round, parts, (step.astype(np.float32) * scales)[..., None], -32, 31) + 32).astype(np.uint8)
    low, high = _join(codes.reshape(-1, 2, 2, 64), 4), _join(codes.reshape(-1, 2, 4, 32) >> 4, 2)
    return np.hstack([low, high, scales, step.view(np.uint8)])


def quantize(values, format):
    if not format.endswith("_K"):
        return gguf.quantize(values, gguf.GGMLQuantizationType[format])
    blocks = values.reshape(-1, 256)
    packed = _six_bits(blocks) if format == "Q6_K" else _with_minimums(blocks, int(format[1]))
    return packed.reshape(*values.shape[:-1], -1)


def write_tensors(path, architecture, tensors, format_of, metadata=()):
    """Matrices whose rows are whole blocks get the format that `format_of` gives their name."""
    writer = gguf.GGUFWriter(path, architecture)
    for key, value in metadata:
        (writer.add_float32 if isinstance(value, float) else writer.add_uint32)(f"{architecture}.{key}", value)
    for name, values in tensors:
        kind = gguf.GGMLQuantizationType[format_of(name)]
        if values.ndim < 2 or values.shape[-1] % gguf.GGML_QUANT_SIZES[kind][0]:
            kind = gguf.GGMLQuantizationType.F32
        writer.add_tensor(name, quantize(np.ascontiguousarray(values), kind.name), raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def _as_llama_cpp_stores(model, architecture):
    config = model.config
    kind = next(kind for kind, name in gguf.MODEL_ARCH_NAMES.items() if name == architecture)
    names = gguf.get_tensor_name_map(kind, config.num_hidden_layers)
    for name, parameter in model.named_parameters():
        values = parameter.detach().float().numpy()
        if ".experts." in name:
            layer, parts = name.split(".")[2], ["gate", "up"] if "gate_up" in name else ["down"]
            for part, piece in zip(parts, np.split(values, len(parts), 1), strict=True):
                yield f"blk.{layer}.ffn_{part}_exps.weight", piece
            continue
        name = name.replace("dt_bias", "dt_proj.bias")
        name = names.get_name(name.removeprefix("transformer." * (architecture == "bloom")), [".weight", ".bias"])
        if architecture == "llama" and (".attn_q." in name or ".attn_k." in name):
            values = values.reshape(-1, 2, config.head_dim // 2, values.shape[1]).swapaxes(1, 2).reshape(values.shape)
        if architecture == "gpt2" and name.startswith("blk."):
            values = values.T
        if architecture == "qwen35":
            values = -np.exp(values) if name.endswith("ssm_a") else values.squeeze()
        if architecture in ("gemma3", "qwen35") and name.endswith("norm.weight") and "ssm" not in name:
            values = values + 1
        yield name, values


def write_model(path, model, format_of):
    config = model.config
    architecture = ARCHITECTURES.get(config.model_type, config.model_type)
    settings = config.to_dict() | (getattr(config, "rope_parameters", None) or {})
    fields = GGUF_CONFIG_MAPPING.get(architecture) or GGUF_CONFIG_MAPPING.get(config.model_type, {})
    metadata = [(key, settings[name]) for key, name in fields.items() if type(settings.get(name)) in (int, float)]
    write_tensors(path, architecture, _as_llama_cpp_stores(model, architecture), format_of, metadata)
    return path
