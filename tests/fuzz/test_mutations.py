"""A short, seeded run of the fuzzers' targets."""

import random

import pytest
from fuzz import targets


@pytest.mark.parametrize("name", ["signature", "library"])
def test_mutated_inputs_are_accepted_or_refused_with_our_own_errors(tmp_path, name):
    targets.seed(name, tmp_path)
    seeds = [path.read_bytes() for path in sorted(tmp_path.iterdir())]
    target, chance, outcomes = getattr(targets, name), random.Random(0), set()
    assert all(map(target, seeds))
    for _ in range(3000):
        data, donor = bytearray(chance.choice(seeds)), chance.choice(seeds)
        for _ in range(chance.randint(1, 4)):
            at, start, size = (
                chance.randrange(len(data)),
                chance.randrange(len(donor)),
                chance.randint(1, 8),
            )
            removed = size if name == "library" else chance.randint(0, 8)
            data[at : at + removed] = donor[start : start + size]
        outcomes.add(target(bytes(data)))
    assert outcomes == {True, False}
