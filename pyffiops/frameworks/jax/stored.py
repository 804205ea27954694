"""Opens exported programs, also on a later build of an installed plugin.

A call names its kernel by the hash of one build. The handler asks here, once, about each call whose
build it does not know, and is given the same call as the installed build would have written it.
"""

from __future__ import annotations

import atexit
import itertools
import time
from collections.abc import Iterator, Sequence
from typing import Any

from pyffiops.calling.op import Op
from pyffiops.core import ffi, lib
from pyffiops.devices import DEVICES
from pyffiops.frameworks import gradients
from pyffiops.frameworks.arguments import Values, arrays
from pyffiops.frameworks.jax import encoding, internals, lowering, results
from pyffiops.frameworks.jax.encoding import Slot, StoredCall
from pyffiops.loading import registry, search
from pyffiops.signature import Parameter, compatibility, parse

_answers: list[Any] = []
"""Kept for good, since the handler remembers their addresses."""


def prepare(op: Op) -> None:
    """A program may be run without any op being traced, and may hold its derivatives."""
    for member in gradients.family(op):
        lowering.add_kernels(member)
    if len(results.returned(op)) > 1:
        internals.read_named_tuple(results.tuple_type(op), results.serialized_name(op))


def translate(stored: StoredCall, device: str) -> bytes:
    """Return the handler's attribute for the installed build, or raise."""
    op = _installed_op(stored)
    signature = op.description.signature
    values = _by_name(op, stored, stored.origin) if stored.origin else _by_position(op, stored)
    stored_outputs = stored.slots[len(stored.slots) - len(signature.outputs) :]
    pairs = zip(signature.outputs, stored_outputs, strict=True)
    out = tuple(False if o.optional and not (o.switch or s.kind) else None for o, s in pairs)
    before = parse(stored.origin.signature).parameters if stored.origin else ()
    whole = values.keys() - {p.name for p in before if p.array and p.array.shape_only}
    outputs, encoded = lowering.prepare(op, values, [device], out, whole)
    buffers = list(map(results.as_array, signature.outputs))
    made = [(item.dtype, tuple(item.shape)) for _, item in arrays(buffers, outputs)]
    if made != stored.results:
        raise _refusal(op, f"it returns {made}, not {[tuple(item) for item in stored.results]}")
    declared = lowering.declared_arrays([*signature.parameters, *buffers], values | outputs)
    if [array.fortran for array in declared] != stored.column_major:
        raise _refusal(op, "it differs in which arrays are Fortran")
    return encoded


def _installed_op(stored: StoredCall) -> Op:
    plugin, _, name = stored.name.partition(".")
    for library in reversed(registry.loaded_libraries()):
        module = library.__image__.module
        is_same = module == stored.origin.module if stored.origin else library.__name__ == plugin
        if module and is_same:
            if name not in library.__description__.ops:
                raise ValueError(f"{stored.name}(): {library.__file__} no longer has this op.")
            op: Op = getattr(library, name)
            return op
    raise ValueError(
        f"{stored.name}(): this program was made with a build of the plugin that this process has "
        "not given to pyffiops.to_jax. Another build works only if both are installed plugins, "
        "registered by name."
    )


def _refusal(op: Op, reason: str) -> ValueError:
    return ValueError(
        f"{op.full_name}(): this program was made with another build of the plugin, and "
        f"{op.library.__file__} cannot take its place: {reason}. Export the program again, or "
        "register the old build by its path and give it to pyffiops.to_jax."
    )


def _by_name(op: Op, stored: StoredCall, origin: encoding.Origin) -> Values:
    before, signature = parse(origin.signature), op.description.signature
    if reason := compatibility.difference(before, signature):
        raise _refusal(op, reason)
    given = {p.name: slot.value for p, slot in zip(before.slots, stored.slots, strict=True)}
    dtypes = dict(zip(before.variables, origin.dtypes, strict=True))
    given.update({p.name: dtypes[p.variable] for p in before.parameters if p.variable})
    return {p.name: given.get(p.name, p.default) for p in signature.parameters}


def _by_position(op: Op, stored: StoredCall) -> Values:
    """pyffiops 0.1.0 stored a call's values, but neither their names nor its dtype arguments."""
    signature = op.description.signature
    inputs = [parameter for parameter in signature.parameters if parameter.kind != "type"]
    count = max(len(stored.slots) - len(signature.outputs), 0)
    outputs = next(_readings(signature.outputs, stored.slots[count:]), None)
    readings = _readings(inputs, stored.slots[:count])
    values = next(readings, None)
    if values is None or outputs is None:
        raise _refusal(op, f"the stored arguments do not fit {signature.text}")
    # libquant adds parameters only at the end, which is the first reading.
    for other in () if search.is_bundled(op.library.__image__.module) else readings:
        if unclear := [name for name in values if repr(values[name]) != repr(other[name])]:
            raise _refusal(op, f"a stored argument could be meant for {' or '.join(unclear)}")
    known = {**values, **outputs}
    for parameter in signature.parameters:
        if variable := parameter.variable:
            typed = [p for p in signature.slots if p.array and p.array.dtype == variable]
            dtypes = {array.dtype for _, array in arrays(typed, known)}
            dtypes = dtypes or {kernel.dtypes[variable] for kernel in op.description.kernels}
            if len(dtypes) != 1:
                raise _refusal(op, f"the program does not say what {parameter.name} was")
            values[parameter.name] = dtypes.pop()
    return values


def _readings(parameters: Sequence[Parameter], slots: Sequence[Slot]) -> Iterator[Values]:
    """Yield each way to give values to parameters, of which some may be newer than the values."""
    if len(slots) > len(parameters):
        return
    if not parameters:
        yield {}
        return
    first = parameters[0]
    if slots and _fits(first, slots[0]):
        for rest in _readings(parameters[1:], slots[1:]):
            yield {first.name: slots[0].value, **rest}
    newer = list(itertools.takewhile(lambda p: not p.keyword_only, parameters)) or [first]
    if all(parameter.has_default for parameter in newer):
        for rest in _readings(parameters[len(newer) :], slots):
            yield {**{parameter.name: parameter.default for parameter in newer}, **rest}


def _fits(parameter: Parameter, slot: Slot) -> bool:
    if slot.kind is None:
        return bool(parameter.array and parameter.array.optional)
    return slot.kind == parameter.kind


@ffi.callback("PfoXlaTranslator")  # type: ignore[untyped-decorator]
def _answer(question: Any, count: int, message: Any, size: int) -> Any:
    """This runs on a thread of XLA's, so it must not call JAX."""
    try:
        code, stored = encoding.decode(bytes(ffi.buffer(question, count * 8)))
        device = next(name for name in DEVICES if DEVICES[name] == code)
        words = ffi.from_buffer("int64_t[]", bytearray(translate(stored, device)))
    except Exception as error:  # nothing may cross into C
        text = str(error).encode(errors="backslashreplace")[: size - 1] + b"\0"
        ffi.memmove(message, text, len(text))
        return ffi.NULL
    _answers.append(words)
    return words


def install() -> None:
    lib.pfo_xla_set_translator(_answer)
    atexit.register(_uninstall)


def _uninstall() -> None:
    """A thread that enters Python as it exits never returns, and XLA would wait for it."""
    while lib.pfo_xla_set_translator(ffi.NULL):
        time.sleep(0.001)
