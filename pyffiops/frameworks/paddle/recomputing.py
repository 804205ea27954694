"""Has `recompute` run an op again as it first ran, though Paddle restores only its own state."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable
from types import FrameType
from typing import Any

from pyffiops.calling import seeds
from pyffiops.frameworks.paddle import private


class _Log:
    """What the ops of one recomputed function found when it first ran, in order."""

    def __init__(self) -> None:
        self.entries: list[tuple[str, Any]] = []
        self._position = 0

    def next(self, subject: str) -> Any:
        if not self.entries or self.entries[self._position][0] != subject:
            raise RuntimeError(f"{subject} was not used at this point when recompute first ran.")
        entry = self.entries[self._position][1]
        self._position = (self._position + 1) % len(self.entries)  # there may be another pass
        return entry


def _log(frame: FrameType, variable: str) -> _Log:
    log: _Log = vars(frame.f_locals[variable]).setdefault("pyffiops_log", _Log())
    return log


def _as_at_first(subject: str, first: Callable[[], Any], again: Callable[[Any], None]) -> Any:
    """Return `first()`. If the caller is being recomputed, return what that gave, after `again`."""
    writing, reading = [], None
    frame: FrameType | None = sys._getframe()
    while frame and not reading:
        function = frame.f_code.co_qualname
        if function in private.FIRST_RUNS:
            writing.append(_log(frame, private.FIRST_RUNS[function]))
        elif function in private.LATER_RUNS:
            reading = _log(frame, private.LATER_RUNS[function])
        elif function in private.BACKWARD_FUNCTIONS:
            break
        frame = frame.f_back
    if reading is None:
        entry = first()
    else:
        again(entry := reading.next(subject))
    for log in writing:
        log.entries.append((subject, entry))
    return entry


def draw(subject: str, generator: Any) -> int:
    number = functools.partial(seeds.require_number, generator, subject)
    return int(repeatable(subject, generator, number))


def repeatable(subject: str, generator: Any, number: Callable[[], Any]) -> Any:
    def again(first: Any) -> None:
        """A generator that was restored, or that the function makes, must advance. No other may."""
        rewind = seeds.rewinder(generator)
        if number() != first:
            rewind()

    return _as_at_first(subject, number, again)
