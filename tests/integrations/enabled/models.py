import torch
from torch import nn


class Regressor(nn.Module):
    """Notes in `seen` the device and the dtype that it computes in."""

    def __init__(self, dropout=0.0):
        super().__init__()
        self.linear, self.dropout, self.seen = nn.Linear(4, 4), nn.Dropout(dropout), set()

    def forward(self, x):
        output = self.linear(self.dropout(x))
        self.seen.add((output.device.type, output.dtype))
        return {"loss": (output.float() - x).square().mean()}


def samples(count=16):
    return list(torch.randn(count, 4, generator=torch.Generator().manual_seed(0)))


def save_language_model(folder):
    import tokenizers
    import transformers

    sizes = {"vocab_size": 8, "n_embd": 8, "n_head": 1, "n_layer": 4, "n_positions": 8}
    config = transformers.GPT2Config(bos_token_id=0, eos_token_id=0, tie_word_embeddings=False, **sizes)
    model = transformers.GPT2LMHeadModel(config).eval()
    model.save_pretrained(folder)
    words = tokenizers.Tokenizer(tokenizers.models.WordLevel({"<end>": 0, "word": 1}, unk_token="<end>"))
    transformers.PreTrainedTokenizerFast(tokenizer_object=words).save_pretrained(folder)
    return model
