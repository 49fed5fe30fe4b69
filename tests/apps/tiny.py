"""Tiny random models and data, saved in the files that each program loads. The libraries are imported when called."""

import dataclasses
import json
from pathlib import Path

import torch

WORDS = "the a cat dog sees chases red small and runs".split()  # noqa: SIM905
SENTENCES = ["the cat sees a dog", "a small red dog runs", "the dog chases the cat and runs", "a cat"]


def save_whisper(folder):
    from whisper.model import ModelDimensions, Whisper

    audio = {"n_mels": 80, "n_audio_ctx": 1500, "n_audio_state": 16, "n_audio_head": 2, "n_audio_layer": 1}
    text = {"n_vocab": 51865, "n_text_ctx": 32, "n_text_state": 16, "n_text_head": 2, "n_text_layer": 2}
    model = Whisper(ModelDimensions(**audio, **text))
    torch.nn.init.normal_(model.decoder.positional_embedding)
    torch.nn.init.normal_(model.decoder.token_embedding.weight, std=0.5)
    path = str(Path(folder, "whisper.pt"))
    torch.save({"dims": dataclasses.asdict(model.dims), "model_state_dict": model.state_dict()}, path)
    return path


def save_yolo(folder):
    """One block of each kind that YOLO26 has, and two scales."""
    from ultralytics import YOLO

    backbone = [[-1, 1, "Conv", [8, 3, 2]], [-1, 1, "Conv", [16, 3, 2]], [-1, 1, "Conv", [16, 3, 2]]]
    backbone += [[-1, 1, "C3k2", [16, False]], [-1, 1, "Conv", [128, 3, 2]], [-1, 1, "SPPF", [128, 5]]]
    head = [[-1, 1, "C2PSA", [128]], [-1, 1, "nn.Upsample", [None, 2, "nearest"]], [[-1, 3], 1, "Concat", [1]]]
    head += [[-1, 1, "Conv", [16, 1, 1]], [[9, 6], 1, "Detect", ["nc"]]]
    layout, path = Path(folder, "tiny.yaml"), Path(folder, "yolo.pt")
    layout.write_text(json.dumps({"nc": 2, "end2end": True, "reg_max": 1, "backbone": backbone, "head": head}))
    model = YOLO(layout, task="detect")
    # With the statistics that a new model has, its features fade, and every place gets the same score.
    torch.optim.swa_utils.update_bn([torch.rand(4, 3, 64, 64)], model.model)
    model.save(path)
    return str(path)


def save_shapes(folder):
    """A data set of four pictures of noise, each with one bright rectangle. Returns the file that describes it."""
    from PIL import Image

    images, labels = Path(folder, "shapes", "images"), Path(folder, "shapes", "labels")
    images.mkdir(parents=True)
    labels.mkdir()
    for index in range(4):
        pixels, start = torch.randint(200, (64, 64, 3), dtype=torch.uint8), 5 + 7 * index
        pixels[start : start + 30, start : start + 22, index % 2] = 255
        Image.fromarray(pixels.numpy()).save(images / f"{index}.png")
        box = [(start + 11) / 64, (start + 15) / 64, 22 / 64, 30 / 64]
        (labels / f"{index}.txt").write_text(" ".join(map(str, [index % 2, *box])))
    path = Path(folder, "shapes.yaml")
    path.write_text(json.dumps({"path": str(images.parent), "train": "images", "val": "images", "names": ["a", "b"]}))
    return str(path)


def save_language_model(folder, kind, **sizes):
    """A model of transformers with a tokenizer of `WORDS`."""
    import tokenizers
    import transformers

    vocabulary = {word: index for index, word in enumerate(["<pad>", "<end>", "<unknown>", *WORDS])}
    words = tokenizers.Tokenizer(tokenizers.models.WordLevel(vocabulary, "<unknown>"))
    words.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=words, pad_token="<pad>", eos_token="<end>")
    tokenizer.save_pretrained(folder)
    sizes |= {"hidden_size": 64, "intermediate_size": 128, "num_hidden_layers": 1, "num_attention_heads": 2}
    kind(kind.config_class(vocab_size=16, pad_token_id=0, eos_token_id=1, **sizes)).save_pretrained(folder)
    return str(folder)
