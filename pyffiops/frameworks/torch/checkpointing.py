"""Gives a checkpointed function the same seeds when it is recomputed.

Checkpointing restores torch's global generators, but not one that is passed as a seed.
"""

from __future__ import annotations

import collections
from collections.abc import Callable
from typing import Any

from pyffiops.calling import seeds
from pyffiops.frameworks.torch import private

_ATTRIBUTE = "_pyffiops_draws"


class _Draws:
    """The seeds that one run of a checkpointed function drew."""

    def __init__(self) -> None:
        self.seeds: list[Any] = []
        self.repeated: collections.Counter[int] = collections.Counter()
        """How many of them each backward pass has used."""


def repeatable(subject: str, generator: Any, draw: Callable[[], Any]) -> Any:
    """Return `draw()`, or what it gave the first time if the caller is being recomputed."""
    running, recomputed = private.checkpoints()
    seed = draw() if recomputed is None else _repeat(subject, generator, draw, recomputed)
    for checkpoint in running:
        vars(checkpoint).setdefault(_ATTRIBUTE, _Draws()).seeds.append(seed)
    return seed


def _repeat(subject: str, generator: Any, draw: Callable[[], Any], checkpoint: Any) -> Any:
    draws, backward_pass = getattr(checkpoint, _ATTRIBUTE, _Draws()), private.backward_pass_id()
    if draws.repeated[backward_pass] == len(draws.seeds):
        raise RuntimeError(
            f"{subject} comes from a generator, and this kind of checkpointing would recompute "
            "the op with another draw. Leave it out, or pass an int that is drawn beforehand."
        )
    seed = draws.seeds[draws.repeated[backward_pass]]
    draws.repeated[backward_pass] += 1
    # A generator that the function itself makes or seeds must advance again. No other may.
    rewind = seeds.rewinder(generator)
    if draw() != seed:
        rewind()
    return seed
