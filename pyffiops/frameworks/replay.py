"""Has a checkpointed function find the same state and seeds when it is recomputed."""

from __future__ import annotations

import collections
import contextlib
import sys
import threading
import traceback
import weakref
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from pyffiops.calling import seeds
from pyffiops.calling.objects import Object
from pyffiops.calling.op import Op
from pyffiops.frameworks import saving
from pyffiops.frameworks.arguments import Values

_thread = threading.local()


class Replay:
    """Stands for the function that a checkpoint recomputes. A subclass knows its framework."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function
        self.versions: weakref.WeakKeyDictionary[Object, int] = weakref.WeakKeyDictionary()

    def keep(self, tensor: Any) -> None:
        """Remember what a tensor holds, before the first run writes it."""
        raise NotImplementedError

    def rewound(self) -> contextlib.AbstractContextManager[None]:
        """Give the kept tensors their old values, and afterwards their present ones."""
        raise NotImplementedError

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        outer, _thread.replay = current(), self
        try:
            with self.rewound():
                return self.function(*args, **kwargs)
        finally:
            _thread.replay = outer


def current() -> Replay | None:
    return getattr(_thread, "replay", None)


def note_objects(op: Op, values: Values, first_runs: Sequence[Replay]) -> None:
    """An object cannot be rewound, so refuse one that is not as the first run found it."""
    for name, given in _objects(values):
        version, again = saving.version_of(given), current()
        if again and again.versions.get(given, version) != version:
            raise RuntimeError(
                f"{op.full_name}(): {name} has changed since the call, so checkpointing would "
                "recompute another result. Change it only after the backward pass, and outside "
                "the checkpointed function."
            )
        for replay in first_runs:
            replay.versions.setdefault(given, version)


def _objects(values: Values) -> Iterator[tuple[str, Object]]:
    return ((name, given) for name, given in values.items() if isinstance(given, Object))


class _Draws:
    """The seeds that the first run of a checkpointed function drew, each with its subject."""

    def __init__(self) -> None:
        self.seeds: list[tuple[str, Any]] = []
        self.repeated: collections.Counter[int | None] = collections.Counter()
        """How many of them each backward pass has used."""

    def repeat(self, subject: str, backward_pass: int | None) -> Any:
        position = self.repeated[backward_pass]
        if backward_pass is None and self.seeds:
            position %= len(self.seeds)
        if position == len(self.seeds) or self.seeds[position][0] != subject:
            raise RuntimeError(
                f"{subject} comes from a generator, and this kind of checkpointing would recompute "
                "the op with another draw. Leave it out, or pass an int that is drawn beforehand."
            )
        self.repeated[backward_pass] += 1
        return self.seeds[position][1]


def _draws(checkpoint: Any) -> _Draws:
    draws: _Draws = vars(checkpoint).setdefault("_pyffiops_draws", _Draws())
    return draws


def repeatable(
    subject: str,
    generator: Any,
    draw: Callable[[], Any],
    running: Sequence[Any],
    recomputed: Any,
    backward_pass: int | None = None,
) -> Any:
    """Return `draw()`, or what it gave the first time if the caller is being recomputed.

    Checkpointing restores a framework's global generators, but not one that is passed as a seed.
    `running` has an object for each checkpoint in its first run, and `recomputed` is one or None.
    Without a `backward_pass`, another is taken to begin when the seeds are used up.
    """
    if recomputed is None:
        seed = draw()
    else:
        draws = _draws(recomputed) if hasattr(recomputed, "__dict__") else _Draws()
        seed = draws.repeat(subject, backward_pass)
        # A generator that was restored, or that the function makes, must advance. No other may.
        rewind = seeds.rewinder(generator)
        if draw() != seed:
            rewind()
    for checkpoint in running:
        _draws(checkpoint).seeds.append((subject, seed))
    return seed


def refuse_to_draw_again(op: Op, recomputing: tuple[str, ...], backward: tuple[str, ...]) -> None:
    """Checkpointing restores a framework's generators before it recomputes, but not an op's state.

    The tuples end the names of the functions that recompute, and that start a backward pass.
    """
    for frame, _ in traceback.walk_stack(sys._getframe()):
        function = frame.f_code.co_qualname
        if function.endswith(recomputing):
            raise RuntimeError(
                f"{op.full_name}(): it keeps its own random state, so checkpointing would "
                "recompute it with another draw. Call it outside the checkpointed function."
            )
        if function.endswith(backward):  # so this is a gradient, drawn only once
            return
