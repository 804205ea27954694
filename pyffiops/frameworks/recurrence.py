"""Finds out whether an op's outputs follow from the old values of its `Mut` arrays.

No signature says so, yet it tells a recurrent state, whose gradient would be lost between two
calls, from running statistics, which have none to lose. So the op is tried on copies.
"""

from __future__ import annotations

import collections
import functools
import threading
from collections.abc import Callable, Iterable
from typing import Any

from pyffiops.calling.op import Op
from pyffiops.errors import KernelError
from pyffiops.frameworks import arguments
from pyffiops.frameworks.arguments import Place, Values

Mode = tuple[Any, ...]
"""An op, with those of its attributes that may choose what it does, such as `training`."""

Origin = tuple[Mode, Place]
"""The call that wrote a tensor, and as which array."""


class _Findings:
    def __init__(self) -> None:
        self.calls = 0
        self.reads = self.writes = False


_findings: dict[tuple[Mode, str], _Findings] = collections.defaultdict(_Findings)
_thread = threading.local()


def is_trying() -> bool:
    """Whether the call in hand is one of these trials, which a checkpoint need not hear of."""
    return getattr(_thread, "is_trying", False)


@functools.cache
def _switches(op: Op) -> list[str]:
    parameters = op.description.signature.parameters
    return [p.name for p in parameters if p.kind == "bool" or p.choices]


def mode_of(op: Op, values: Values) -> Mode:
    names = _switches(op)
    return (op, *[str(values[name]) for name in names]) if names else (op,)


def refusal(origin: Origin) -> str:
    (op, *_), place = origin
    return (
        f"{op.full_name}(): the new value of {place} is being differentiated, but a Mut array "
        f"has no gradient. Pass {place}.detach() to the op, or declare it NoGrad."
    )


@functools.cache
def _can_be_tried(op: Op) -> bool:
    parameters = op.description.signature.parameters
    return not ("random" in op.description.traits or any(p.mutable_object for p in parameters))


def carries_gradient(
    op: Op, values: Values, place: Place, writer: Mode, trial: Callable[[Op, Values, str], None]
) -> bool:
    """Whether the call's outputs follow from what an earlier call, in mode `writer`, wrote.

    `trial` calls `try_out` on real arrays with autograd off, unless that cannot be done now.
    """
    if not _can_be_tried(op):
        return True
    mode = mode_of(op, values)
    found = _findings[mode, place.name]
    found.calls += 1
    # Ever more rarely, since the answer may depend on the data.
    if found.calls.bit_count() == 1 and not (found.reads and found.writes):
        trial(op, values, place.name)
    return found.reads and (found.writes or mode != writer)


def try_out(
    op: Op,
    values: Values,
    name: str,
    run: Callable[[Values], Values],
    equal: Callable[[Any, Any], bool],
) -> None:
    signature, found = op.description.signature, _findings[mode_of(op, values), name]
    mutable = [p for p in signature.parameters if arguments.is_mutable(p)]
    state = [p for p in mutable if p.name == name]

    def copied(given: Values) -> Values:
        return given | arguments.map_arrays(mutable, given, lambda it: it.clone())

    def same(slots: Iterable[Any], one: Values, other: Values) -> bool:
        pairs = zip(arguments.arrays(slots, one), arguments.arrays(slots, other), strict=True)
        return all(equal(a, b) for (_, a), (_, b) in pairs)

    written = copied(values)
    changed = copied(values | arguments.map_arrays(state, values, lambda it: it * 0.75 + 0.3125))
    _thread.is_trying = True
    try:
        found.reads |= not same(signature.outputs, run(written), run(changed))
    except (KernelError, ValueError):
        found.reads = True
    finally:
        _thread.is_trying = False
    found.writes |= not same(state, written, values)
