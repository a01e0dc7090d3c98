"""Seeded damage to the fuzzer's seeds, so that its targets keep working without atheris."""

import random

import pytest

from fuzz.targets import TARGETS_AND_SEEDS
from rigs.soak import SOAK
from rigs.user_data import READS_SHELL

__test__ = READS_SHELL


def damaged(seeds, chance):
    data = chance.choice(seeds)
    for _ in range(chance.randint(1, 3)):
        donor = chance.choice(seeds)
        start, other = chance.randrange(len(data) + 1), chance.randrange(len(donor))
        piece = donor[other : other + chance.choice([0, 1, 2, 8, 30])]
        data = data[:start] + piece + data[start + chance.choice([0, 1, 4]) :]
    return data


@pytest.mark.parametrize("reader", TARGETS_AND_SEEDS)
def test_damaged_input_gets_an_answer_and_never_a_traceback(reader):
    target, seeds = TARGETS_AND_SEEDS[reader]
    chance = random.Random(0)
    for data in seeds + [damaged(seeds, chance) for _ in range(20000 if SOAK else 400)]:
        try:
            target(data)
        except Exception as error:
            raise AssertionError(f"on {data!r}") from error
