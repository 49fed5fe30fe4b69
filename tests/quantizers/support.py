import pytest
import torch

HALF, BFLOAT, FLOAT = torch.float16, torch.bfloat16, torch.float32

each_dtype = pytest.mark.parametrize("dtype", [HALF, BFLOAT, FLOAT], ids=str)


def keep_the_cpu_exact(model):
    """On a CPU with bfloat16 instructions, a 4-bit layer would turn to those whatever its dtype."""
    for module in model.modules():
        module.support_avx512bf16_for_cpu = False
    return model


def output_and_gradient(layer, x):
    x = x.detach().requires_grad_()
    y = layer(x)
    upstream = torch.randn(y.shape, generator=torch.Generator().manual_seed(1)).to(y)
    return y, *torch.autograd.grad(y, x, upstream)


def tiny_llama():
    import transformers

    sizes = {"hidden_size": 128, "intermediate_size": 128, "num_hidden_layers": 1, "num_attention_heads": 4}
    return transformers.LlamaForCausalLM(transformers.LlamaConfig(vocab_size=64, eos_token_id=None, **sizes))
