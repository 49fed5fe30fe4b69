"""Fine-tunes a pretrained text encoder as a classifier on the "vk" device, and measures it on held-out texts.

It learns from your own CSV file with --data, or else from made-up reviews of a few words each.
"""

import argparse
import csv
import random
from pathlib import Path

import torch
from torch.utils.data import DataLoader
from tqdm import tqdm
from transformers import AutoModelForSequenceClassification, AutoTokenizer, BatchEncoding, PreTrainedModel

import torch_vk  # noqa: F401  Needed only beside CUDA; elsewhere `import torch` loads it.

BATCH = 8
MOST_TOKENS = 128
THINGS = ["film", "meal", "hotel", "concert", "book", "service"]
OPINIONS = {
    "positive": "superb lovely excellent delightful wonderful great charming brilliant enjoyable perfect",
    "negative": "awful dull terrible dreadful boring poor horrible disappointing tedious lousy",
}

Example = tuple[str, str]  # A text and its label.


def made_up_reviews() -> list[Example]:
    return [
        (f"The {thing} was {word}.", label)
        for label, words in OPINIONS.items()
        for word in words.split()
        for thing in THINGS
    ]


def read_examples(path: Path) -> list[Example]:
    with path.open(newline="", encoding="utf-8-sig") as file:
        examples = [(row.get("text") or "", row.get("label") or "") for row in csv.DictReader(file)]
    if not all(text and label for text, label in examples):
        raise ValueError('it needs the columns "text" and "label", filled in every row')
    if len(examples) < 10 or len({label for _, label in examples}) < 2:
        raise ValueError("it needs at least ten rows and two labels")
    return examples


@torch.no_grad()
def accuracy(model: PreTrainedModel, batches: DataLoader[Example]) -> float:
    model.eval()
    return torch.cat([model(**batch).logits.argmax(-1) == batch["labels"] for batch in batches]).float().mean().item()


def train(model: PreTrainedModel, batches: DataLoader[Example], optimizer: torch.optim.Optimizer, title: str) -> None:
    model.train()
    for batch in (progress := tqdm(batches, title)):
        loss = model(**batch).loss
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad()
        progress.set_postfix(loss=f"{loss.item():.3f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter)
    parser.add_argument("--data", type=Path, help='a CSV file with the columns "text" and "label"')
    parser.add_argument(
        "--model", default="sentence-transformers/all-MiniLM-L6-v2", help="a Hugging Face name or a folder"
    )
    parser.add_argument("--epochs", type=int, default=2, help="passes over the training texts")
    parser.add_argument("--output", type=Path, help="a folder to save the classifier in")
    parser.add_argument("--device", default="vk", help="where to run")
    arguments = parser.parse_args()
    try:
        examples = read_examples(arguments.data) if arguments.data else made_up_reviews()
    except (OSError, ValueError, csv.Error) as error:
        parser.error(f"cannot use {arguments.data}: {error}")

    torch.manual_seed(0)
    random.Random(0).shuffle(examples)
    labels = sorted({label for _, label in examples})
    try:
        if arguments.output:
            arguments.output.mkdir(parents=True, exist_ok=True)  # Fail now, rather than after the training.
        tokenizer = AutoTokenizer.from_pretrained(arguments.model)
        model = AutoModelForSequenceClassification.from_pretrained(arguments.model, id2label=dict(enumerate(labels)))
    except (OSError, ValueError) as error:
        parser.exit(1, f"Cannot start: {error}\n")
    model.to(arguments.device)

    def collate(batch: list[Example]) -> BatchEncoding:
        texts, names = zip(*batch, strict=True)
        inputs = tokenizer(list(texts), padding=True, truncation=True, max_length=MOST_TOKENS, return_tensors="pt")
        inputs["labels"] = torch.tensor([labels.index(name) for name in names])
        return inputs.to(model.device)

    held_out = len(examples) // 5
    testing = DataLoader(examples[:held_out], BATCH, collate_fn=collate)
    training = DataLoader(examples[held_out:], BATCH, shuffle=True, collate_fn=collate)
    optimizer = torch.optim.AdamW(model.parameters(), lr=5e-5, fused=True)
    print(f"Accuracy on {held_out} held-out texts before training: {accuracy(model, testing):.0%}")
    for epoch in range(1, arguments.epochs + 1):
        train(model, training, optimizer, f"Epoch {epoch}")
        print(f"Accuracy after epoch {epoch}: {accuracy(model, testing):.0%}")
    if arguments.output:
        model.save_pretrained(arguments.output)
        tokenizer.save_pretrained(arguments.output)
        print(f"Saved to {arguments.output}")


if __name__ == "__main__":
    main()
