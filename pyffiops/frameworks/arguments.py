"""A call's arguments by name, whatever framework its arrays belong to."""

from __future__ import annotations

import functools
import numbers
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from pyffiops.arrays import dtype_names
from pyffiops.calling import attributes, elementwise, messages
from pyffiops.calling.op import Op
from pyffiops.dtypes import DTYPES, NAMES_BY_CODE
from pyffiops.signature import Parameter, Signature
from pyffiops.signature.arithmetic import UNKNOWN

Values = dict[str, Any]
"""Arguments or outputs, by name. A dtype is given by its name, and a list attribute as a tuple.

What is absent is None, as is a `type[Q] = T` that follows `T`. Arguments may also hold `out`, a
tuple with False for each output to leave out, and None for the others.
"""

_SYMBOLS = ("SymInt", "SymFloat", "SymBool", "TensorFloat")


class Place(NamedTuple):
    """Where an array stands in a call."""

    name: str
    item: int | None

    def __str__(self) -> str:
        return self.name if self.item is None else f"{self.name}[{self.item}]"

    def get(self, values: Values) -> Any:
        found = values[self.name] if self.item is None else values[self.name][self.item]
        return found.value if type(found) is _StandIn else found


class _StandIn:
    """A number that has replaced an array, such as its index, where a real number might stand."""

    def __init__(self, value: Any) -> None:
        self.value = value

    def __repr__(self) -> str:
        return f"<array {self.value}>"


def is_number(parameter: Parameter, value: Any) -> bool:
    """Whether a parameter such as `k: int | int32[B]` has been given its number."""
    return bool(parameter.number) and (
        isinstance(value, (numbers.Number, np.generic))
        or type(value).__name__ in _SYMBOLS
        or value is UNKNOWN
    )


def match(op: Op, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Values:
    """Return every parameter's value, in the signature's order."""
    parameters = op.description.signature.parameters
    if len(args) > len(parameters) or (args and parameters[len(args) - 1].keyword_only):
        messages.too_many_arguments(op, len(args))
    values, left = {}, dict(kwargs)
    for index, parameter in enumerate(parameters):
        name = parameter.name
        if index < len(args):
            if name in left:
                raise TypeError(f"{op.full_name}(): got multiple values for {name!r}.")
            values[name] = args[index]
        elif name in left or parameter.has_default:
            values[name] = left.pop(name, parameter.default)
        if parameter.kind == "list[array]" and not isinstance(values.get(name, ()), (list, tuple)):
            if values[name] is None and parameter.optional:
                continue
            given = type(values[name]).__name__
            raise TypeError(f"{op.full_name}(): {name} must be a list of arrays, not {given}.")
    for keyword in left:
        messages.unexpected_keyword(op, keyword)
    if len(values) < len(parameters):
        messages.missing_argument(op, [p.name in values for p in parameters].index(False))
    return values


def check_attributes(op: Op, values: Values, symbols: tuple[type, ...] = ()) -> Values:
    """Check attributes as a plain call does. Numbers of the types in `symbols` pass as they are."""
    prefix, checked = f"{op.full_name}(): ", dict(values)
    for parameter in op.description.signature.parameters:
        name, kind, given = parameter.name, parameter.item_kind, values[parameter.name]
        if parameter.number and is_number(parameter, given):
            kind = parameter.number
        elif parameter.array or kind == "object":
            continue
        if given is None and (parameter.optional or parameter.default_variable):
            continue
        if parameter.is_list:
            if not isinstance(given, (list, tuple)):
                given = attributes.convert(prefix, name, -1, "list", given)
            if parameter.length not in (None, len(given)):
                raise ValueError(
                    f"{prefix}{name} must have {parameter.length} items, not {len(given)}."
                )
            checked[name] = tuple(
                _scalar(prefix, name, index, kind, item, symbols)
                for index, item in enumerate(given)
            )
        else:
            checked[name] = _scalar(prefix, name, -1, kind, given, symbols)
        if parameter.choices and isinstance(given, str) and given not in parameter.choices:
            raise ValueError(f"{prefix}{name} must be one of {parameter.choices}, not {given!r}.")
    return checked


def _scalar(
    prefix: str, name: str, item: int, kind: str, given: Any, symbols: tuple[type, ...]
) -> Any:
    if isinstance(given, symbols) or (kind, type(given)) in (("float", float), ("bytes", bytes)):
        return given
    is_text = kind == "str" and isinstance(given, str)
    if is_text and "\0" not in given and given.encode(errors="ignore").decode() == given:
        return given
    converted = attributes.convert(prefix, name, item, kind, given)
    return NAMES_BY_CODE[converted] if kind == "type" else converted


def replace_numbers(
    op: Op, values: Values, device: str, convert: Callable[[Any, str], Any]
) -> Values:
    """Replace each number given for an elementwise op's array by `convert(number, dtype)`.

    The number has been checked to fit the dtype. `device` is the name of the call's.
    """
    if not op.description.is_elementwise:
        return values
    parameters = op.description.signature.parameters
    inputs = [p.name for p in parameters if p.array and not p.array.mutable]
    numbers = {name: values[name] for name in inputs if elementwise.is_number(values[name])}
    if not numbers:
        return values
    found = {p.name: getattr(values[p.name], "dtype", None) for p in parameters if p.array}
    found |= {p.name: values[p.name] for p in parameters if p.variable}
    names = {name: dtype_names.name_of(dtype) for name, dtype in found.items() if dtype is not None}
    given = {name: dtype for name, dtype in names.items() if dtype}
    replaced = dict(values)
    for name, dtype in elementwise.number_dtypes(op, device, given, numbers).items():
        elementwise.element(op, name, numbers[name], DTYPES[dtype].code)
        replaced[name] = convert(numbers[name], dtype)
    return replaced


def seeds(signature: Signature) -> list[str]:
    """Name the `Seed` parameters. Draw each before autograd sees it, so that it is saved."""
    return [p.name for p in signature.parameters if p.array and p.array.seed]


def has_objects(signature: Signature) -> bool:
    """Whether a call takes or returns what no program can hold: an object, returned text, or
    a list whose length the kernel chooses.
    """
    is_unsized = any(it.is_text or signature.is_open_list(it) for it in signature.outputs)
    return is_unsized or any(slot.class_name for slot in signature.slots)


def arrays(parameters: Iterable[Parameter], values: Values) -> Iterator[tuple[Place, Any]]:
    """Yield each array that is present, in order."""
    for parameter in parameters:
        value = values[parameter.name]
        if not parameter.array or (value is None and (parameter.optional or parameter.array.seed)):
            continue
        if parameter.kind == "list[array]":
            for item, array in enumerate(value):
                yield Place(parameter.name, item), array
        elif not parameter.number:
            yield Place(parameter.name, None), value
        elif not is_number(parameter, value):
            yield Place(parameter.name, None), Place(parameter.name, None).get(values)


def is_mutable(parameter: Parameter) -> bool:
    return parameter.array is not None and parameter.array.mutable


@functools.cache
def has_state(op: Op) -> bool:
    """Whether it has `Mut` arrays or takes objects."""
    return any(p.class_name or is_mutable(p) for p in op.description.signature.parameters)


@functools.cache
def markable(op: Op) -> tuple[Parameter, ...]:
    """Return the `Mut` parameters whose new values must not pass for constants."""
    parameters = op.description.signature.parameters
    return tuple(p for p in parameters if p.array and p.array.mutable and not p.array.no_grad)


def mutated(op: Op, values: Values) -> dict[str, Any]:
    """Return the arrays of the `Mut` parameters, by label."""
    parameters = filter(is_mutable, op.description.signature.parameters)
    return {str(place): array for place, array in arrays(parameters, values)}


def frozen(attribute: Any) -> Any:
    """Return an attribute in a form that the caller cannot change later."""
    if isinstance(attribute, list):
        return tuple(attribute)
    return bytes(attribute) if isinstance(attribute, (bytearray, memoryview)) else attribute


def map_arrays(
    parameters: Iterable[Parameter], values: Values, change: Callable[[Any], Any]
) -> Values:
    """Return the values of these parameters, with `change` applied to each array in order."""
    changed = {}
    for parameter in parameters:
        value = values[parameter.name]
        if not parameter.array:
            value = frozen(value)
        elif parameter.number:
            for _, array in arrays([parameter], values):
                value = change(array)
                value = _StandIn(value) if is_number(parameter, value) else value
        elif value is not None or not (parameter.optional or parameter.array.seed):
            value = change(value) if parameter.kind == "array" else [change(it) for it in value]
        changed[parameter.name] = value
    return changed


def with_arrays(parameters: Iterable[Parameter], values: Values, items: Iterable[Any]) -> Values:
    """Return the values of these parameters, with `items` in the places of their arrays."""
    remaining = iter(items)
    return map_arrays(parameters, values, lambda _: next(remaining))


def filled(outputs: Values, found: dict[Place, Any]) -> Values:
    """Return outputs with what was found for each one that is present, or for each of its items."""
    return {
        name: [found[Place(name, item)] for item in range(len(value))]
        if isinstance(value, list)
        else found.get(Place(name, None))
        for name, value in outputs.items()
    }


def read_skipped(op: Op, out: Any, reason: str) -> tuple[Any, ...] | None:
    """Check `out=` where, for this `reason`, it can only leave optional outputs out."""
    if out is None:
        return None
    outputs = op.description.signature.outputs
    items = tuple(out) if len(outputs) > 1 and isinstance(out, (tuple, list)) else (out,)
    if any(item is not None and item is not False for item in items):
        raise ValueError(
            f"{op.full_name}(): out is written in place, but {reason}. Use the op's result, and "
            "leave out out=."
        )
    if len(items) != len(outputs):
        raise ValueError(f"{op.full_name}(): out must have {len(outputs)} items, not {len(items)}.")
    for output, item in zip(outputs, items, strict=True):
        if item is False and (output.switch or not output.optional):
            raise ValueError(f"{op.full_name}(): out= cannot leave {output.name} out.")
    return items


def as_result(op: Op, outputs: Values) -> Any:
    """Return outputs as a plain call does: one as it is, several as a named tuple."""
    items = list(map(thawed, op.description.signature.outputs, outputs.values()))
    return op._result_type(*items) if len(items) > 1 else next(iter(items), None)


def thawed(output: Parameter, value: Any) -> Any:
    """Undo `frozen` for a `list[int]` or the like that an op returns."""
    return list(value) if type(value) is tuple and output.is_list and not output.length else value


def from_result(op: Op, result: Any) -> Values:
    outputs = op.description.signature.outputs
    if len(outputs) == 1:
        return {outputs[0].name: result}
    return {output.name: result[index] for index, output in enumerate(outputs)}
