"""Twelve more whole models, as users write them, with random weights. See workloads.py for `small`."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import nn
from workloads import Loss, Step, Training, noise

F16, BF16 = torch.float16, torch.bfloat16


class Inference:
    def __init__(self, model: nn.Module, call: Callable[[], torch.Tensor]) -> None:
        self.model, self.call = model.eval(), torch.no_grad()(call)

    def __call__(self) -> Sequence[torch.Tensor]:
        return [self.call()]


def _training(model: nn.Module, loss_of: Loss, amp: torch.dtype | None, kind: Callable = torch.optim.AdamW) -> Step:
    return Training(model.train(), kind([p for p in model.parameters() if p.requires_grad], lr=1e-5), loss_of, amp)


def _filled(make: Callable[[], nn.Module], device: str, dtype: torch.dtype) -> Any:
    """Skips the CPU's slow initialization, and still has the same weights on every device."""
    with torch.random.fork_rng([]), torch.device(device):
        model = make().to(dtype).requires_grad_(False)
    for weight in model.parameters():
        if weight.dim() > 1:
            weight.copy_(noise(weight.shape, device) * 0.7 / weight[0].numel() ** 0.5)
        elif weight.std() > 0:
            weight.zero_()
    return model


def _tokens(device: str, *shape: int, small: bool) -> torch.Tensor:
    return torch.randint(3, 100, (shape[0], 8)).to(device) if small else torch.randint(3, 30000, shape).to(device)


def _classifier(
    name: str, batch: int, amp: torch.dtype | None, kind: Callable, device: str, small: bool = False
) -> Step:
    from torchvision.models import get_model

    batch, size = (2, 32) if small else (batch, 224)
    model = get_model(name, **{"image_size": size} if name.startswith("vit") else {}).to(device)
    x, y = torch.randn(batch, 3, size, size).to(device), torch.randint(1000, (batch,)).to(device)
    return _training(model, lambda: F.cross_entropy(model(x), y), amp, kind)


def _qwen(device: str, small: bool) -> Any:
    from transformers import Qwen3Config, Qwen3ForCausalLM

    width, layers, head, words = (32, 1, 8, 128) if small else (2048, 14, 128, 151936)
    config = Qwen3Config(
        hidden_size=width, intermediate_size=3 * width, num_hidden_layers=layers, vocab_size=words,
        num_attention_heads=16, num_key_value_heads=8, head_dim=head, pad_token_id=0,
    )  # fmt: skip
    return _filled(partial(Qwen3ForCausalLM, config), device, BF16)


def qwen_prefill(device: str, small: bool = False) -> Step:
    """A prompt of 4,096 tokens through half of a 1.7B Qwen3, in bfloat16."""
    model, ids = _qwen(device, small), _tokens(device, 1, 4096, small=small)
    return Inference(model, lambda: model(ids, logits_to_keep=1).logits)


def qwen_batch_decode(device: str, small: bool = False) -> Step:
    """generate() samples 16 tokens for each of 16 prompts."""
    model, ids = _qwen(device, small), _tokens(device, 16, 256, small=small)
    sampling = {"do_sample": True, "top_p": 0.9, "top_k": 50, "min_new_tokens": 16, "max_new_tokens": 16}
    return Inference(
        model, lambda: model.generate(ids, **sampling, output_logits=True, return_dict_in_generate=True).logits[0]
    )


def qwen_lora(device: str, small: bool = False) -> Step:
    """LoRA of rank 16 on every linear layer, for 4 x 1,024 tokens."""
    import peft

    model = peft.get_peft_model(_qwen(device, small), peft.LoraConfig(r=16, target_modules="all-linear"))
    ids = _tokens(device, 4, 1024, small=small)
    return _training(model, lambda: model(ids, labels=ids).loss, BF16)


def moe_prefill(device: str, small: bool = False) -> Step:
    """1,024 tokens, each through 8 of 64 experts."""
    from transformers import Qwen3MoeConfig, Qwen3MoeForCausalLM

    width, layers, words = (128, 1, 128) if small else (1024, 6, 32000)
    config = Qwen3MoeConfig(
        hidden_size=width, moe_intermediate_size=width // 2, num_hidden_layers=layers, vocab_size=words,
        num_attention_heads=16, num_key_value_heads=4, num_experts=64, num_experts_per_tok=8,
    )  # fmt: skip
    model, ids = _filled(partial(Qwen3MoeForCausalLM, config), device, BF16), _tokens(device, 1, 1024, small=small)
    return Inference(model, lambda: model(ids, labels=ids).loss)


def whisper_encode(device: str, small: bool = False) -> Step:
    """The encoder of Whisper small, on 8 clips of 30 s, in float16."""
    from transformers import WhisperConfig, WhisperModel

    width, layers, frames = (96, 1, 20) if small else (768, 12, 3000)
    config = WhisperConfig(
        d_model=width, encoder_ffn_dim=4 * width, encoder_layers=layers, decoder_layers=1,
        encoder_attention_heads=12, decoder_attention_heads=12, max_source_positions=frames // 2,
    )  # fmt: skip
    model, x = WhisperModel(config).encoder.to(device, F16), torch.randn(8, 80, frames).to(device, F16)
    return Inference(model, lambda: model(x).last_hidden_state)


class WordModel(nn.Module):
    def __init__(self, words: int, width: int) -> None:
        super().__init__()
        self.embed, self.recur, self.head = (
            nn.Embedding(words, width),
            nn.LSTM(width, width, 2),
            nn.Linear(width, words),
        )

    def forward(self, ids: torch.Tensor) -> torch.Tensor:
        return self.head(self.recur(self.embed(ids))[0])


def lstm_train(device: str, small: bool = False) -> Step:
    """Two layers over 128 steps of 64 sequences, in float32."""
    words, width, shape = (50, 8, (5, 3)) if small else (10000, 512, (128, 64))
    model, ids = WordModel(words, width).to(device), torch.randint(words, shape).to(device)
    return _training(model, lambda: F.cross_entropy(model(ids).flatten(0, 1), ids.flatten()), None)


def sd_unet(device: str, small: bool = False) -> Step:
    """Stable Diffusion 1.5's UNet, for 8 images of 512 x 512, in float16."""
    from diffusers import UNet2DConditionModel

    size, batch, side = ({"block_out_channels": [64] * 4, "layers_per_block": 1}, 1, 8) if small else ({}, 8, 64)
    model = _filled(partial(UNet2DConditionModel, cross_attention_dim=768, **size), device, F16)
    x, text = noise((batch, 4, side, side), device, F16), noise((batch, 77, 768), device, F16)
    return Inference(model, lambda: model(x, 500, text).sample)


def flux_blocks(device: str, small: bool = False) -> Step:
    """Six of Flux's blocks, for one image of 1,024 x 1,024, in bfloat16."""
    from diffusers import FluxTransformer2DModel

    heads, patches, words = (1, 16, 4) if small else (24, 4096, 512)
    model = _filled(
        partial(FluxTransformer2DModel, num_layers=2, num_single_layers=4, num_attention_heads=heads), device, BF16
    )
    shapes = {"hidden_states": (1, patches, 64), "encoder_hidden_states": (1, words, 4096)}
    shapes |= {"pooled_projections": (1, 768), "img_ids": (patches, 3), "txt_ids": (words, 3), "timestep": (1,)}
    inputs = {name: noise(shape, device, BF16) for name, shape in shapes.items()}
    inputs["timestep"].abs_()
    return Inference(model, lambda: model(**inputs).sample)


def detector(device: str, small: bool = False) -> Step:
    """Faster R-CNN on two images, in float32. Its boxes are too tied to compare, so it gives how many there are."""
    from torchvision.models.detection import fasterrcnn_resnet50_fpn

    size = {"min_size": 32, "max_size": 48, "rpn_post_nms_top_n_test": 5} if small else {}
    model = fasterrcnn_resnet50_fpn(weights=None, weights_backbone=None, **size).to(device)
    images = [torch.rand(3, 600, 800).to(device) for _ in range(2)]
    return Inference(model, lambda: torch.tensor([len(found["boxes"]) for found in model(images)]))


EVERYDAY: dict[str, Callable[..., Step]] = {
    "resnet50_f32_train": partial(_classifier, "resnet50", 64, None, torch.optim.SGD),
    "vit_train": partial(_classifier, "vit_b_16", 64, BF16, torch.optim.AdamW),
    "efficientnet_train": partial(_classifier, "efficientnet_b0", 128, F16, torch.optim.AdamW),
    **{f.__name__: f for f in (qwen_prefill, qwen_batch_decode, qwen_lora, moe_prefill, whisper_encode)},
    **{f.__name__: f for f in (lstm_train, sd_unet, flux_blocks, detector)},
}
