"""Sizes a test: a seeded sample in CI, every case under `make soak`."""

import os
import random

SOAK = os.environ.get("NODEPREP_SOAK") == "1"


def sample(items, count, seed=0):
    """`count` of the items in their order, or all of them in a soak."""
    items = list(items)
    if SOAK or len(items) <= count:
        return items
    chosen = random.Random(seed).sample(range(len(items)), count)
    return [items[index] for index in sorted(chosen)]
