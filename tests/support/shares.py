"""Keeps the plain suite short where there are many cases of one sort."""

import random


def share(config, items, count):
    """All of them under --full, and otherwise a few that the seed picks."""
    return list(items) if config.option.full else random.Random(config.option.seed).sample(list(items), count)
