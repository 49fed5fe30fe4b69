"""What a run takes of a database: everything with --full, and otherwise a seeded few, as each is kernels to compile."""

import random

import torch


def parametrize(metafunc, entries, dtypes_of, count):
    """`entries` maps names to entries. Without --full, `count` of them get one dtype each, float32 half the time."""
    pairs = [(name, dtype) for name, entry in entries.items() for dtype in sorted(dtypes_of(entry), key=str)]
    if not metafunc.config.getoption("--full"):
        seeded = random.Random(metafunc.config.getoption("--seed"))
        pairs = [
            (name, torch.float32 if seeded.random() < 0.5 else seeded.choice([d for n, d in pairs if n == name]))
            for name in seeded.sample(sorted(entries), count)
        ]
    ids = [f"{name}-{str(dtype).removeprefix('torch.')}" for name, dtype in pairs]
    metafunc.parametrize(("entry", "dtype"), [(entries[name], dtype) for name, dtype in pairs], ids=ids)


def few(request, cases, count):
    """Each case starts from a seed of its own, so it has the same numbers in every run that takes it."""
    assert cases
    places = range(len(cases))
    if not request.config.getoption("--full"):
        seeded = random.Random(f"{request.node.name} {request.config.getoption('--seed')}")
        places = seeded.sample(places, min(count, len(cases)))
    for place in places:
        with torch.random.fork_rng([]):
            torch.default_generator.manual_seed(place)
            yield cases[place]
