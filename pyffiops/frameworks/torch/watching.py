"""Has each call that depends on state pass through Python, once a checkpoint is in use."""

from __future__ import annotations

import contextlib
import functools
import weakref
from collections.abc import Callable
from typing import Any

from pyffiops.calling.op import Op
from pyffiops.frameworks import arguments
from pyffiops.frameworks.torch import private
from pyffiops.loading import registry

copies: weakref.WeakSet[Op] = weakref.WeakSet()
"""Ops that no library lists."""


def _is_tracing() -> bool:
    with contextlib.suppress(ImportError):  # which stops compiled calls, but must not stop others
        return bool(private.tracing_context())
    return False


def _start() -> None:
    if _is_tracing():  # Dynamo may trace again, and must then find the same classes
        private.at_first_checkpoint(_start)
    elif Op._on_creation is None:
        from pyffiops.frameworks.torch import rewinding

        Op._on_creation = watch = functools.partial(_watch, rewinding.call)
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


private.at_first_checkpoint(_start)
missed_calls = [True] if private.checkpoints()[0] and not _is_tracing() else []
"""Not empty if this import came of a call in a checkpoint, which must start again to be heard."""
if missed_calls:
    _start()
