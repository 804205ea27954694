"""Has each call that depends on state pass through Python, but only once that is asked for."""

from __future__ import annotations

import functools
import weakref
from collections.abc import Callable
from typing import Any

from pyffiops.calling.op import Op
from pyffiops.frameworks import arguments
from pyffiops.loading import registry

copies: weakref.WeakSet[Op] = weakref.WeakSet()
"""Ops that no library lists."""


def start(watcher: Callable[..., Any]) -> None:
    """From now on, `watcher(op, *args, **kwargs)` makes the calls of ops that have state."""
    if Op._on_creation is None:
        Op._on_creation = watch = functools.partial(_watch, watcher)
        listed = [it for library in registry.loaded_libraries() for it in vars(library).values()]
        for op in {it for it in (*listed, *copies) if isinstance(it, Op)}:
            watch(op)


def _watch(watcher: Callable[..., Any], op: Op) -> None:
    if not op.description.refusal and arguments.has_state(op):
        op.__class__ = _watched(type(op), watcher)  # type: ignore[arg-type]


@functools.cache
def _watched(kind: type, watcher: Callable[..., Any]) -> type:
    """Only a class that is never instantiated keeps its `__call__`: C replaces that of others."""
    return type(kind.__name__, (kind,), {"__call__": watcher, "__module__": kind.__module__})
