"""Carries the marks of written.py out of a static graph, which must not see them come back."""

from __future__ import annotations

import functools
import weakref
from collections.abc import Callable
from typing import Any, NamedTuple

import paddle

from pyffiops.calling.op import Op
from pyffiops.frameworks import arguments, recurrence
from pyffiops.frameworks.arguments import Values
from pyffiops.frameworks.paddle import private, written

_UNKNOWN_SIZE = 32


class _Write(NamedTuple):
    value: Any
    origin: recurrence.Origin
    is_read: Callable[[recurrence.Mode], bool]
    """Whether the op's outputs follow from what a call in that mode has written."""


def note(op: Op, values: Values) -> str | None:
    """Hear of a differentiated call. Return a refusal if it reads what an earlier one wrote."""
    if not (tensors := written.without_gradient(op, values)):
        return None
    _watch_graphs()
    writes = vars(paddle.static.default_main_program()).setdefault("pyffiops_writes", [])
    refusal = None
    for place, value in tensors.items():
        is_read = functools.cache(functools.partial(_is_read, op, values, place))
        earlier = next((it for it in reversed(writes) if it.value.is_same(value)), None)
        if earlier and is_read(earlier.origin[0]):
            refusal = recurrence.refusal(earlier.origin)
        writes.append(_Write(value, (recurrence.mode_of(op, values), place), is_read))
    return refusal


def _is_read(op: Op, values: Values, place: arguments.Place, writer: recurrence.Mode) -> bool:
    def stand_in(value: Any) -> Any:
        shape = [_UNKNOWN_SIZE if size < 0 else size for size in value.shape]
        return paddle.full(shape, 0.5 * written.is_inexact(value), value.dtype)

    with paddle.base.dygraph.guard():
        given = arguments.map_arrays(op.description.signature.parameters, values, stand_in)
        given = {name: 1 if isinstance(it, paddle.pir.Value) else it for name, it in given.items()}
        return written.carries_gradient(op, given, place, writer)


@functools.cache
def _watch_graphs() -> None:
    private.surround_graphs(_before, _after)


def _before(function: Any) -> None:
    """Paddle would build another graph for a marked tensor, and differentiate it."""
    tensors = [reference() for reference in vars(function).pop("pyffiops_marked", ())]
    marked = [it for it in tensors if written.is_marked(it)]
    function.pyffiops_arriving = {id(it): it.pyffiops_origin for it in marked}
    function.pyffiops_set_aside = [(weakref.ref(it), it.clone()) for it in marked]
    for tensor in marked:
        written.unmark(tensor)


def _after(function: Any, program: Any, inputs: list[Any], outputs: list[Any]) -> None:
    """`inputs` and `outputs` pair each of the graph's values with its tensor."""
    arriving = vars(function).pop("pyffiops_arriving", {})
    set_aside = vars(function).pop("pyffiops_set_aside", ())
    sources = [it for _, it in inputs if not it.stop_gradient]
    results = [it for _, it in outputs if not it.stop_gradient]
    marked = {}
    for write in getattr(program, "pyffiops_writes", ()) if results else ():
        for tensor in (it for value, it in (*inputs, *outputs) if value.is_same(write.value)):
            if (origin := arriving.pop(id(tensor), None)) and write.is_read(origin[0]):
                for result in results:
                    result.register_hook(functools.partial(_refuse, recurrence.refusal(origin)))
            if tensor.stop_gradient:
                marked[id(tensor)] = tensor, write.origin, sources
    for reference, earlier in set_aside:  # those that this run has not marked anew
        if (tensor := reference()) is not None and id(tensor) in arriving:
            marked[id(tensor)] = tensor, arriving[id(tensor)], [earlier]
    for each in marked.values():
        with paddle.set_grad_enabled(True):
            written.mark_one(*each)
    function.pyffiops_marked = references = [weakref.ref(it) for it, _, _ in marked.values()]
    for result in results if marked else ():
        result.register_hook(functools.partial(_unmark, references))


def _refuse(message: str, _: Any) -> None:
    raise TypeError(message)


def _unmark(references: list[weakref.ref[Any]], _: Any) -> None:
    for reference in references:
        written.unmark(reference())
