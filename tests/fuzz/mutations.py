"""A short, seeded stand-in for a fuzzer."""

import random


def outcomes(target, seeds, *, keep_size, count=3000):
    """Return all that a target answers to seeds that have a few bytes of another spliced in."""
    assert all(map(target, seeds))
    chance, found = random.Random(0), set()
    places = {seed: [at for at, byte in enumerate(seed) if byte] for seed in seeds}  # not padding
    for _ in range(count):
        seed, donor = chance.choice(seeds), chance.choice(seeds)
        data = bytearray(seed)
        for _ in range(chance.randint(1, 4)):
            at, start = (
                chance.choice(places[each]) + chance.randint(0, 3) for each in (seed, donor)
            )
            size = chance.randint(1, 8)
            data[at : at + (size if keep_size else chance.randint(0, 8))] = donor[
                start : start + size
            ]
        found.add(target(bytes(data)))
    return found
