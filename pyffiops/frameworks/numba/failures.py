"""Raises the error of an op that has failed in compiled code.

The details wait in the thread's `NumbaFailure`, and compiled code raises a constant. So it needs
no GIL, and a `try` that catches the error has nothing to free.
"""

from __future__ import annotations

import struct
from collections.abc import Callable, Iterator
from types import SimpleNamespace
from typing import Any, NoReturn

from numba.core import callconv

from pyffiops.calling import messages
from pyffiops.calling.op import Op
from pyffiops.core import ffi, lib
from pyffiops.devices import DEVICES
from pyffiops.errors import KernelError
from pyffiops.frameworks.numba import private, symbols

_ERRORS = (KernelError, TypeError, ValueError, MemoryError, RuntimeError, KeyboardInterrupt)


class Failure(Exception):
    """Stands for the thread's last failure. Making one gives the error that Python would raise."""

    def __new__(cls) -> Any:
        failure = lib.pfo_numba_failure()
        failure.is_raised = True
        try:
            _explain(failure)
        except _ERRORS as error:
            return error.with_traceback(None)


def record(error: BaseException) -> None:
    """Keep an error of Python's as the thread's last failure."""
    failure = lib.pfo_numba_failure()
    failure.plan = ffi.NULL
    failure.status = next((i for i, kind in enumerate(_ERRORS) if isinstance(error, kind)), 0)
    failure.message = str(error).encode(errors="replace")[: len(failure.message) - 1]


def raise_in(context: Any, builder: Any) -> None:
    """Emit the raising of the thread's last failure. Inside a `try`, the code carries on."""
    # Numba would leave the function without releasing its arrays.
    with builder.if_then(builder.not_(context.call_conv.check_try_status(builder).in_try)):
        for kind, value in private.live_variables(builder):
            context.nrt.decref(builder, kind, value)
    raised = context.get_python_api(builder).serialize_object(
        (Failure, (), private.location(builder))
    )
    status = SimpleNamespace(code=callconv.RETCODE_USEREXC, excinfoptr=raised)
    context.call_conv.return_status_propagate(builder, status)


def _explain(failure: Any) -> NoReturn:
    message = ffi.string(failure.message)
    if not failure.plan:
        raise _ERRORS[failure.status](message.decode(errors="replace"))
    op = symbols.op_with_plan(int(ffi.cast("uintptr_t", failure.plan)))
    words = iter(list(failure.words[0 : failure.word_count]))
    if failure.detail == lib.NUMBA_ARGUMENTS:
        parameters = op.description.signature.parameters
        messages.wrong_shape(op, DEVICES["cpu"], {p.name: _value(words) for p in parameters})
    elif failure.detail == lib.NUMBA_OUTPUT:
        _cannot_allocate(op, *words)
    messages.raise_status(failure.status, f"{op.full_name}(): ", message)


def _cannot_allocate(op: Op, index: int, dtype: int, *shape: int) -> NoReturn:
    name = op.description.signature.outputs[index].name
    messages.cannot_allocate(op, name, dtype, shape, MemoryError(), None)


def _value(words: Iterator[int]) -> Any:
    """Read what `describe` in pyffiops/native/numba/failure.c wrote."""
    kind, count = next(words), next(words)
    if kind == lib.PFO_KIND_ARRAY_LIST:
        return [_value(words) for _ in range(count)]
    items = tuple(next(words) for _ in range(count))
    reals = struct.unpack(f"{count}d", struct.pack(f"{count}q", *items))
    forms: dict[int, Callable[[], Any]] = {
        lib.PFO_KIND_ARRAY: lambda: (None, 0, items[: count // 2], items[count // 2 :]),
        lib.PFO_KIND_INT: lambda: items[0],
        lib.PFO_KIND_INT_LIST: lambda: items,
        lib.PFO_KIND_BOOL: lambda: bool(items[0]),
        lib.PFO_KIND_FLOAT: lambda: reals[0],
        lib.PFO_KIND_FLOAT_LIST: lambda: reals,
        lib.PFO_KIND_STR: lambda: bytes(items).decode(),
    }
    return forms.get(kind, lambda: ...)() if kind else None
