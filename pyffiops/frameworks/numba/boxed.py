"""Emits a call that takes the GIL and goes through Python, for what the core cannot take directly.

That is objects, text and lists whose length varies, and any call that is bound to be refused.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from numba import typed
from numba.core import cgutils, types

from pyffiops.frameworks.numba import calls, failures, symbols
from pyffiops.frameworks.numba.ranks import present

_CONSTANTS = (types.Omitted, types.DTypeSpec, types.StringLiteral)


class Caller(NamedTuple):
    """What compiled code calls. Numba pickles it into the code."""

    given: tuple[Any, ...]

    def __call__(self, plan: int, *values: Any) -> Any:
        """Return a tuple with the result, or None after a failure."""
        try:
            op = symbols.op_with_plan(plan)
            call = calls.analyse(op, self.given)
            rows = zip(calls.keywords(op), self.given, values, strict=True)
            arguments = {
                name: _for_python(call, name, kind, value)
                for name, kind, value in rows
                if kind != calls.OMITTED
            }
            return (_for_numba(call, call.result, op(**arguments)),)
        except BaseException as error:
            failures.record(error)
            return None


def _for_python(call: calls.Call, name: str, kind: Any, value: Any) -> Any:
    if isinstance(kind, types.StringLiteral):
        return kind.literal_value
    if isinstance(kind, types.DTypeSpec):
        return calls.dtype_name(kind) or str(kind.dtype)
    if isinstance(value, typed.List):
        return list(value)
    if name == "out" and isinstance(value, tuple):
        return tuple(list(it) if isinstance(it, typed.List) else it for it in value)
    takes_array = any(
        p.name == name and p.array and not (p.array.seed or p.number)
        for p in call.op.description.signature.parameters
    )
    own = types.unliteral(present(kind))
    is_number = name in call.numbers or (not call.is_valid and own in calls.PYTHON_NUMBERS)
    if takes_array and isinstance(own, calls.SCALARS) and value is not None and not is_number:
        return np.array(value, calls.dtype_name(own))  # boxing has lost its dtype
    return value


def _for_numba(call: calls.Call, kind: Any, value: Any) -> Any:
    """Numba unboxes on trust, so a value that is not of the promised type must stop here."""
    if value is None and (kind == types.none or isinstance(kind, types.Optional)):
        return None
    kind = present(kind)
    if isinstance(kind, types.BaseTuple) and value is not None and len(value) == len(kind):
        return tuple(_for_numba(call, *pair) for pair in zip(kind, value, strict=True))
    if isinstance(kind, types.List) and value is not None:
        return [_for_numba(call, kind.dtype, item) for item in value]
    if isinstance(value, np.ndarray):
        layout: Any = getattr(kind, "layout", "A")
        if (value.dtype, value.ndim) == (calls.dtype_name(kind), getattr(kind, "ndim", 0)) and (
            layout == "A" or value.flags[layout]
        ):
            return value if isinstance(kind, types.Array) else value.item()
    elif value is not None and kind != types.none and not isinstance(kind, types.BaseTuple):
        return value
    raise TypeError(
        f"{call.op.full_name}(): this call's result is not the {call.result} that Numba "
        "compiled it for. Pass NumPy arrays, and no empty list."
    )


class _Constants:
    """Serves boxing in place of the function's environment, which a parallel loop lacks."""

    def __init__(self, python: Any) -> None:
        self.python = python

    def add_const(self, value: Any) -> Any:
        return value

    def read_const(self, value: Any) -> Any:
        found = self.python.unserialize(self.python.serialize_object(value))
        self.python.decref(found)  # Numba keeps what it has unpickled
        return found


def _unliteral(kind: Any) -> Any:
    if isinstance(kind, types.BaseTuple):
        return types.BaseTuple.from_types([_unliteral(item) for item in kind])
    return types.unliteral(kind)


def _current(context: Any, builder: Any, kind: Any, value: Any) -> Any:
    """A list from Python would be boxed as that list, which lacks the function's changes so far."""
    if isinstance(kind, types.BaseTuple):
        items = zip(kind, cgutils.unpack_tuple(builder, value, len(kind)), strict=True)
        return context.make_tuple(builder, kind, [_current(context, builder, *it) for it in items])
    if not isinstance(present(kind), types.List):
        return value
    fields = context.make_helper(builder, kind, value)
    if isinstance(kind, types.Optional):
        fields.data = _current(context, builder, kind.type, fields.data)
    else:
        fields.parent = cgutils.get_null_value(fields.parent.type)
    return fields._getvalue()


def emit(
    context: Any, builder: Any, call: calls.Call, key: str, given: Mapping[str, tuple[Any, Any]]
) -> Any:
    """Return the result. `given` has the type and value for each of the op's keywords."""
    python = context.get_python_api(builder)
    constants = _Constants(python)
    result = cgutils.alloca_once(builder, context.get_value_type(call.result), zfill=True)
    has_failed = cgutils.alloca_once_value(builder, cgutils.true_bit)
    gil = python.gil_ensure()
    boxes = [
        python.long_from_ssize_t(builder.ptrtoint(symbols.plan_in(builder, key), cgutils.intp_t))
    ]
    for kind, value in given.values():
        if isinstance(kind, _CONSTANTS):
            boxes.append(python.make_none())
            continue
        value = context.cast(builder, value, kind, _unliteral(kind))
        value = _current(context, builder, _unliteral(kind), value)
        context.nrt.incref(builder, _unliteral(kind), value)
        boxes.append(python.from_native_value(_unliteral(kind), value, constants))
    caller = constants.read_const(Caller(tuple(kind for kind, _ in given.values())))
    returned = cgutils.alloca_once_value(builder, python.get_null_object())
    with builder.if_then(builder.not_(python.c_api_error())):
        builder.store(python.call_function_objargs(caller, boxes), returned)
    returned = builder.load(returned)
    with builder.if_then(cgutils.is_not_null(builder, returned)):
        with builder.if_then(builder.icmp_unsigned("!=", returned, python.borrow_none())):
            native = python.to_native_value(call.result, python.tuple_getitem(returned, 0))
            if native.cleanup:
                native.cleanup()
            builder.store(native.is_error, has_failed)
            with builder.if_then(builder.not_(native.is_error)):
                builder.store(native.value, result)
        python.decref(returned)
    with builder.if_then(python.c_api_error(), likely=False):  # in boxing or unboxing
        builder.store(cgutils.true_bit, has_failed)
        _record_python_error(builder, python, constants)
    for box in boxes:
        python.decref(box)
    python.gil_release(gil)
    with builder.if_then(builder.load(has_failed), likely=False):
        failures.raise_in(context, builder)
    return builder.load(result)


def _record_python_error(builder: Any, python: Any, constants: _Constants) -> None:
    parts = [cgutils.alloca_once(builder, python.pyobj) for _ in range(3)]
    python.err_fetch(*parts)
    kind, value, traceback = map(builder.load, parts)
    record = constants.read_const(failures.record)
    error = builder.select(cgutils.is_null(builder, value), kind, value)
    python.decref(python.call_function_objargs(record, [error]))
    for part in (kind, value, traceback):
        python.decref(part)
