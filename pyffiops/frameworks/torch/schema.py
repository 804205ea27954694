"""Writes a signature in torch's schema language, and translates arguments to and from it.

Exported programs hold arguments in these forms, so they never change.
"""

from __future__ import annotations

import functools
import math
import re
from collections.abc import Iterator
from typing import Any

import torch

from pyffiops.arrays import dtype_names
from pyffiops.calling import attributes
from pyffiops.calling.op import Op
from pyffiops.dtypes import NAMES_BY_CODE
from pyffiops.frameworks.arguments import Place, Values, arrays, is_mutable, is_number
from pyffiops.signature import Parameter, Signature

_TYPES = {
    "array": "Tensor",
    "int": "SymInt",
    "float": "float",
    "bool": "bool",
    "str": "str",
    "type": "ScalarType",
    "complex": "float[]",  # its two parts
    "bytes": "int[]",
}

ABSENT = "_absent"
"""Names, parted by spaces, the outputs to leave out and the lists of tensors that are None."""
KEYWORDS = ("device", ABSENT)


def number_keyword(parameter: Parameter) -> str:
    """`k: int | int32[B]` is `Tensor? k`, and a keyword that holds the number if that is None."""
    return f"_{identifier(parameter.name)}_number"


@functools.cache
def identifier(name: str) -> str:
    """Spell a name as a schema can hold it."""
    if name in ("Ellipsis", "NoneType"):  # keywords there
        return f"{name}_"
    return re.sub(r"\W", lambda found: f"u{ord(found[0]):x}", name, flags=re.ASCII)


def _is_placed(parameter: Parameter) -> bool:
    return bool(parameter.array and not (parameter.array.host or parameter.array.seed))


def placed(op: Op, values: Values) -> Iterator[tuple[Place, Any]]:
    """Yield the arrays that decide a call's device."""
    return arrays(filter(_is_placed, op.description.signature.parameters), values)


def is_factory(signature: Signature) -> bool:
    """Whether a call may have no tensor to take its device from, and so takes `device=`."""
    return not any(
        p.kind == "array" and _is_placed(p) and not p.may_lack_array for p in signature.parameters
    )


def _is_optional_tensors(parameter: Parameter) -> bool:
    """The dispatcher does not look into a `Tensor[]?`, so such a list is empty, and `ABSENT`."""
    return parameter.kind == "list[array]" and parameter.optional


def takes_absent(signature: Signature) -> bool:
    return any(map(_is_optional_tensors, signature.parameters)) or any(
        output.optional and not output.switch for output in signature.outputs
    )


def _lacks_defaults(signature: Signature) -> bool:
    """None cannot stand for a default where it has a meaning of its own."""
    return any(
        _is_optional_tensors(p) or p.number or (p.optional and has_none_for_default(p))
        for p in signature.parameters
    )


def encodes_arguments(signature: Signature) -> bool:
    """Whether a call as the op takes it may not fit the schema."""
    kinds = {parameter.kind for parameter in signature.parameters}
    return _lacks_defaults(signature) or bool(kinds & {"complex", "bytes"})


def differs(signature: Signature) -> bool:
    """Whether such a call may need its arguments encoded, drawn or renamed."""
    return encodes_arguments(signature) or any(
        _is_seed(p) or identifier(p.name) != p.name for p in signature.parameters
    )


def write(signature: Signature, *, tensor_floats: bool, functional: bool = False) -> str:
    """Return the schema, without the operator's name.

    With `tensor_floats`, each of `floats` is a tensor with no axes, as a scalar output always is.
    A `functional` operator writes nothing: it returns the new values of the `Mut` arrays, as one
    list after its outputs.
    """
    positional: list[str] = []
    keywords: list[str] = []
    in_tensors = floats(signature) if tensor_floats else []
    has_defaults = not (tensor_floats or _lacks_defaults(signature))
    for index, parameter in enumerate(signature.parameters):
        kind = "array" if parameter in in_tensors else parameter.item_kind
        alias = f"(a{index}!)" if is_mutable(parameter) and not functional else ""
        declared, name = _type(parameter, _TYPES[kind] + alias), identifier(parameter.name)
        if parameter.default_variable:
            declared += "?"
        if parameter.has_default and has_defaults and not _is_seed(parameter):
            default = _literal(parameter)
            optional = "?" if default is None else ""
            declared += f"{optional} {name}={default}"
        else:
            declared += f" {name}"
        (keywords if parameter.keyword_only else positional).append(declared)
    numbers = [parameter for parameter in signature.parameters if parameter.number]
    keywords += [f"{_TYPES[str(p.number)]}? {number_keyword(p)}=None" for p in numbers]
    if is_factory(signature):
        keywords.append("Device? device=None")
    if takes_absent(signature):
        keywords.append(f'str {ABSENT}=""')
    declared = ", ".join([*positional, "*", *keywords] if keywords else positional)
    outputs = [_type(output, "Tensor") for output in signature.outputs] + ["Tensor[]"] * functional
    return f"({declared}) -> {outputs[0] if len(outputs) == 1 else '(' + ', '.join(outputs) + ')'}"


def _is_seed(parameter: Parameter) -> bool:
    return bool(parameter.array and parameter.array.seed)


def _type(parameter: Parameter, text: str) -> str:
    is_optional = parameter.may_lack_array and not _is_optional_tensors(parameter)
    return text + "[]" * parameter.is_list + "?" * is_optional


def _literal(parameter: Parameter) -> str | None:
    """Spell a default. One that a schema cannot hold is declared as None, which stands for it."""
    kind, default = parameter.kind, parameter.default
    if default is None or kind == "bool" or (kind == "int" and abs(default) < 2**62):
        return repr(default)
    if kind == "float" and math.isfinite(default):
        return repr(float(default))
    if kind == "str" and re.fullmatch(r"[\w .+-]*", default, re.ASCII):
        return f'"{default}"'
    return None


def has_none_for_default(parameter: Parameter) -> bool:
    return parameter.has_default and _literal(parameter) is None


def dtype(op: Op, name: str) -> torch.dtype:
    found = getattr(torch, name, None)
    if not isinstance(found, torch.dtype):
        raise TypeError(f"{op.full_name}(): torch has no {name}.")
    return found


def read(op: Op, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Values:
    """Return the values of a call from the dispatcher, with `device` and `out` if it has them."""
    values: Values = {name: kwargs[name] for name in KEYWORDS if name in kwargs}
    for index, parameter in enumerate(op.description.signature.parameters):
        name = parameter.name
        values[name] = (
            args[index] if index < len(args) else kwargs.get(identifier(name), parameter.default)
        )
        if parameter.number and values[name] is None:
            values[name] = kwargs.get(number_keyword(parameter))
    return decode(op, values)


def decode(op: Op, values: Values) -> Values:
    """Undo `spell` for each value that is in the schema's form."""
    signature, absent = op.description.signature, values.pop(ABSENT, "").split()
    for parameter in signature.parameters:
        name, value = parameter.name, values[parameter.name]
        if value is None and parameter.number and not parameter.optional:
            raise TypeError(f"{op.full_name}(): {name} must be {parameter.annotation}, not None.")
        if value is None:
            values[name] = None if parameter.optional else parameter.default
        elif parameter.variable:
            code = attributes.convert(f"{op.full_name}(): ", name, -1, "type", value)
            values[name] = NAMES_BY_CODE[code]
        elif parameter.kind == "complex" and isinstance(value, (list, tuple)):
            values[name] = complex(*map(float, value))
        elif parameter.kind == "bytes" and isinstance(value, (list, tuple)):
            values[name] = bytes(value)
        elif absent and identifier(name) in absent:
            values[name] = None
    if absent:
        out = [False if identifier(it.name) in absent else None for it in signature.outputs]
        values |= {"out": tuple(out)} if False in out else {}
    return values


def spell(op: Op, values: Values) -> tuple[list[Any], dict[str, Any]]:
    """Return the arguments with which to call the operator."""
    signature, args, kwargs = op.description.signature, [], {}
    out = zip(signature.outputs, values.get("out") or (), strict=False)
    absent = [output.name for output, given in out if given is False]
    for parameter in signature.parameters:
        value = values[parameter.name]
        if value is None and _is_optional_tensors(parameter):
            value = []
            absent.append(parameter.name)
        elif value is not None and parameter.kind in ("type", "complex", "bytes"):
            value = _encode(op, parameter, value)
        elif is_number(parameter, value):
            value, kwargs[number_keyword(parameter)] = None, _as_number(op, parameter, value)
        if parameter.keyword_only:
            kwargs[identifier(parameter.name)] = value
        else:
            args.append(value)
    if values.get("device") is not None:
        kwargs["device"] = values["device"]
    if absent:
        kwargs[ABSENT] = " ".join(map(identifier, absent))
    return args, kwargs


def _as_number(op: Op, parameter: Parameter, value: Any) -> Any:
    if isinstance(value, (torch.SymInt, torch.SymFloat, torch.SymBool)):
        return value
    return attributes.convert(
        f"{op.full_name}(): ", parameter.name, -1, str(parameter.number), value
    )


def _encode(op: Op, parameter: Parameter, value: Any) -> Any:
    if isinstance(value, torch.fx.Proxy):
        return value
    if parameter.variable:
        return dtype(op, dtype_names.name_of(value) or value)
    if isinstance(value, (torch.SymInt, torch.SymFloat)) and parameter.kind == "complex":
        value = float(value)
    if type(value) is not bytes or parameter.kind != "bytes":
        value = attributes.convert(f"{op.full_name}(): ", parameter.name, -1, parameter.kind, value)
    return list(value) if parameter.kind == "bytes" else [value.real, value.imag]


def floats(signature: Signature) -> list[Parameter]:
    """Return the floats that may be given as tensors: a fake kernel does not need their values."""
    candidates = [
        p for p in signature.parameters if p.item_kind == "float" and not (p.is_list and p.optional)
    ]
    if not candidates:
        return candidates
    needed = {part.value for whole in signature.shaping for part in whole.walk()}
    parts = (part for condition in signature.conditions for part in condition.walk())
    needed |= {part.value for part in parts if part.operator == "present"}
    return [p for p in candidates if p.name not in needed]


def as_tensors(value: Any) -> Any:
    """Return a float, or a list of them, as tensors. A product is what torch leaves symbolic."""
    if isinstance(value, (list, tuple)):
        return [as_tensors(item) for item in value]
    if value is None:
        return None
    return torch.ones((), dtype=torch.float64, device="cpu") * value


def as_result(outputs: Values) -> Any:
    """Return outputs as an operator does: one as it is, several as a tuple."""
    return tuple(outputs.values()) if len(outputs) > 1 else next(iter(outputs.values()), None)
