"""Has a checkpointed function find the same state when it is recomputed, and write it only once."""

from __future__ import annotations

import contextlib
import threading
import weakref
from collections.abc import Callable, Iterator, Sequence
from typing import Any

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
