import copy

import pytest
import torch
from torch import nn

from tests.support import assert_matches_cpu, noise

LENGTHS = torch.tensor([9, 4, 11])
PADDING = torch.arange(12) >= LENGTHS[:, None]
FUTURE = torch.ones(12, 12, dtype=torch.bool).triu(1)


def check(module, *args, **kwargs):
    def call(first, *args, **kwargs):
        with torch.set_grad_enabled(module.training):
            return copy.deepcopy(module).to(first.device)(first, *args, **kwargs)

    assert_matches_cpu(call, *args, sums=True, **kwargs)


class SelfAttention(nn.MultiheadAttention):
    def forward(self, x, **options):
        return super().forward(x, x, x, **options)


@pytest.mark.parametrize(
    "options",
    [
        {"need_weights": False},
        {"need_weights": False, "key_padding_mask": PADDING},
        {"attn_mask": FUTURE},
        {"attn_mask": FUTURE, "key_padding_mask": PADDING, "average_attn_weights": False},
    ],
    ids=" ".join,
)
def test_multihead_attention_in_eval_mode(options):
    check(SelfAttention(16, 2, batch_first=True).eval(), noise(3, 12, 16), **options)


@pytest.mark.parametrize(("norm_first", "activation"), [(False, "relu"), (True, "gelu")])
def test_encoder_layer_in_eval_mode(norm_first, activation):
    layer = nn.TransformerEncoderLayer(16, 2, 24, activation=activation, batch_first=True, norm_first=norm_first)
    check(layer.eval(), noise(3, 12, 16), FUTURE, PADDING)


@pytest.mark.parametrize("training", [False, True])
@pytest.mark.parametrize("padding", [PADDING, PADDING.flip(1)], ids=["right", "left"])
def test_transformer_with_padded_sequences(padding, training):
    model = nn.Transformer(16, 2, 2, 1, 24, dropout=0.0, batch_first=True).train(training)
    source, target = (noise(3, 12, 16).requires_grad_(training) for _ in range(2))
    check(model, source, target, tgt_mask=FUTURE, src_key_padding_mask=padding)
