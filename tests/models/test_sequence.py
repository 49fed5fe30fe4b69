"""The sequence models of torch.nn."""

import pytest
import torch
from torch import nn
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence
from torch.utils.checkpoint import checkpoint

from tests.models.compare import assert_infers_like_cpu, assert_trains_like_cpu

LENGTHS = [4, 7, 1]


@pytest.mark.parametrize("check", [assert_trains_like_cpu, assert_infers_like_cpu])
@pytest.mark.parametrize("norm_first", [False, True])
def test_transformer_with_padding_and_a_causal_mask(check, norm_first):
    model = nn.Transformer(16, 2, 2, 2, 32, dropout=0, activation="gelu", batch_first=True, norm_first=norm_first)
    padding = torch.arange(7) >= torch.tensor(LENGTHS)[:, None]
    masks = {"src_key_padding_mask": padding, "memory_key_padding_mask": padding}
    check(
        model, torch.randn(3, 7, 16), torch.randn(3, 5, 16), tgt_mask=model.generate_square_subsequent_mask(5), **masks
    )


def run_packed(model, padded):
    packed = pack_padded_sequence(padded, torch.tensor(LENGTHS), batch_first=True, enforce_sorted=False)
    outputs, state = model(packed)
    return pad_packed_sequence(outputs, batch_first=True)[0], state


@pytest.mark.parametrize(
    ("kind", "options"),
    [(nn.LSTM, {}), (nn.LSTM, {"proj_size": 3, "bias": False}), (nn.GRU, {}), (nn.GRU, {"bias": False}), (nn.RNN, {})],
)
def test_recurrent_layers_on_packed_and_plain_sequences(kind, options):
    model, padded = kind(5, 6, num_layers=2, bidirectional=True, batch_first=True, **options), torch.randn(3, 7, 5)
    assert_trains_like_cpu(model, padded, forward=run_packed)
    assert_infers_like_cpu(model, padded)


@pytest.mark.parametrize("use_reentrant", [False, True])
def test_checkpointing_replays_the_same_dropout(use_reentrant):
    layer = nn.TransformerEncoderLayer(16, 2, 32, dropout=0.3).to("vk")
    x, upstream = torch.randn(5, 2, 16).to("vk").requires_grad_(), torch.randn(5, 2, 16).to("vk")

    def gradients(forward):
        torch.manual_seed(3)
        layer.zero_grad()
        forward(x).backward(upstream)
        return [parameter.grad.cpu() for parameter in layer.parameters()]

    recomputed = gradients(lambda x: checkpoint(layer, x, use_reentrant=use_reentrant))
    torch.testing.assert_close(recomputed, gradients(layer), rtol=0, atol=0)
