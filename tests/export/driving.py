"""The calls that `pyffiops check` generates, spoilt ones too, each with what Python makes of it."""

import itertools
from random import Random
from typing import NamedTuple

import numpy as np

import pyffiops
from pyffiops.dtypes import DTYPES
from pyffiops.testing import cases, generating
from pyffiops.testing.space import Space


class Call(NamedTuple):
    op: pyffiops.Op
    device: str
    arguments: dict
    """By name, with NumPy's arrays as they are before the call, and dtypes by name."""
    results: dict | None
    """The outputs, and the Mut arrays afterwards, by name. None if Python raised `error`."""
    error: Exception | None

    def __repr__(self):
        def show(value):
            is_array = isinstance(value, np.ndarray)
            return f"{value.dtype}{list(value.shape)}{value.strides}" if is_array else value

        shown = (f"{name}={each(show, value)!r}" for name, value in self.arguments.items())
        return f"{self.op.full_name}({', '.join(shown)})"


def each(change, value):
    """Apply a function to a value, or to the items of a list."""
    return [change(item) for item in value] if isinstance(value, list) else change(value)


def calls(op, count, *, device="cpu", dtypes=None, values=None, layouts=True):
    """Yield about `count` calls, of which a third are spoilt. `dtypes` are those that a host has.

    `values` is as for `check`. With `layouts`, some arrays are transposed or have gaps.
    """
    description, random = op.description, Random(op.full_name)
    signature = description.signature
    space = Space(signature, values or {})
    generator = generating.Generator(space, description.doc, random)
    known = dtypes or [name for name, dtype in DTYPES.items() if dtype.lanes == 1]
    kernels = [
        kernel
        for kernel in description.kernels
        if kernel.device == device and set(kernel.dtypes.values()) <= set(known)
    ]
    if any(slot.class_name for slot in signature.slots) or not kernels:
        return
    for index, focus in enumerate(itertools.islice(generator.plan(), count)):
        kernel = random.choice(kernels)
        for attempt in range(30):
            choices = generator.draw(focus if attempt < 10 and focus.size < 5000 else None)
            try:
                shapes = space.arguments(choices, kernel.dtypes)
            except ValueError:
                continue
            case = cases.Case(description.name, device, kernel.dtypes, shapes, index)
            arguments = cases.arguments(signature, case, cases.inputs(signature, case))
            if layouts and index % 2:
                arguments = {n: each(lambda v: _relay(v, random), v) for n, v in arguments.items()}
            if index % 3 == 2 and arguments:
                _spoil(signature, arguments, random)
            yield in_python(op, arguments, device)
            break


# These wait for each other, report addresses or counters, or trust their arguments.
UNREPEATABLE = {"address", "workers_meet", "callers_meet", "census", "scratch_reverse", "visit"}


def every_call(library, count, **options):
    for name in sorted(library.__description__.ops.keys() - UNREPEATABLE):
        yield from calls(getattr(library, name), count, **options)


def _relay(value, random):
    """Return the same values in another layout."""
    if not isinstance(value, np.ndarray) or not value.ndim or random.random() < 0.4:
        return value
    if random.random() < 0.5:
        return value.T.copy().T
    return np.repeat(value, 2, axis=-1)[..., 1::2]


def _spoil(signature, arguments, random):
    parameter = random.choice(signature.parameters)
    if parameter.array and parameter.array.seed:
        return  # Python converts what it is given

    def spoilt(value):
        if isinstance(value, np.ndarray):
            other = "int16" if value.dtype != "int16" else "float32"
            longer = (*value.shape[:-1], value.shape[-1] + 1) if value.ndim else (2,)
            return random.choice(
                (np.ones(value.shape, other), np.ones(longer, value.dtype), value[np.newaxis])
            )
        if parameter.variable:
            return "int16"
        if isinstance(value, tuple):
            return value + value[:1]
        if isinstance(value, str):
            return value + "?"
        return type(value)(-7) if type(value) in (int, float) else value

    arguments[parameter.name] = each(spoilt, arguments[parameter.name])


def _copy(value):
    """Keep its layout, gaps included."""
    if not isinstance(value, np.ndarray):
        return value
    span = 1 + sum((n - 1) * s for n, s in zip(value.shape, value.strides, strict=True))
    memory = np.zeros(max(span, 0) + value.itemsize, np.uint8)
    copy = np.ndarray(value.shape, value.dtype, memory, 0, value.strides if value.size else None)
    copy[...] = value
    return copy


def in_python(op, arguments, device="cpu"):
    signature, given = op.description.signature, {}
    for p in signature.parameters:
        stays = device == "cpu" or not p.array or p.array.host
        move = _copy if stays else lambda v: _to_device(v, device)
        given[p.name] = each(move, arguments[p.name])
    like = {} if device == "cpu" else {"like": _to_device(np.zeros(1), device)}
    try:
        returned = op(**given, **like)
    except (TypeError, ValueError, MemoryError, pyffiops.KernelError) as error:
        return Call(op, device, arguments, None, error)
    names = [output.name for output in signature.outputs]
    results = dict(zip(names, returned if len(names) > 1 else [returned], strict=False))
    results |= {p.name: given[p.name] for p in signature.parameters if p.array and p.array.mutable}
    return Call(op, device, arguments, {n: each(_to_host, v) for n, v in results.items()}, None)


def _to_device(value, device):
    return pyffiops.to_device(value, device) if isinstance(value, np.ndarray) else value


def _to_host(value):
    return value.numpy() if isinstance(value, pyffiops.DeviceArray) else value


def fingerprint(value):
    """Return what is equal only for results with the same bytes."""
    if isinstance(value, (list, tuple)):
        return list(map(fingerprint, value))
    if isinstance(value, np.ndarray):
        return value.dtype.name, value.shape, value.tobytes()
    return np.float64(value).tobytes() if isinstance(value, float) else value


def require_agreement(call, results, message=""):
    """`results` are a host's, as in a Call, or None if it refused the call with that message."""
    assert (results is None) == (call.results is None), (call, call.error, message)
    if results is None:
        assert f"{call.op.full_name}(): " in message, (call, message)
    for name, expected in (call.results or {}).items():
        assert fingerprint(results[name]) == fingerprint(expected), (call, name)
