"""Translates arguments to and from the schemas that `torch_schemas` writes.

Exported programs hold arguments in these forms, so they never change.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

import torch

from pyffiops.arrays import dtype_names
from pyffiops.calling import attributes
from pyffiops.calling.op import Op
from pyffiops.dtypes import NAMES_BY_CODE
from pyffiops.frameworks.arguments import Place, Values, arrays, is_number
from pyffiops.frameworks.torch import private
from pyffiops.frameworks.torch_schemas import ABSENT as ABSENT
from pyffiops.frameworks.torch_schemas import differs as differs
from pyffiops.frameworks.torch_schemas import encodes_arguments as encodes_arguments
from pyffiops.frameworks.torch_schemas import floats as floats
from pyffiops.frameworks.torch_schemas import has_none_for_default as has_none_for_default
from pyffiops.frameworks.torch_schemas import identifier as identifier
from pyffiops.frameworks.torch_schemas import is_factory as is_factory
from pyffiops.frameworks.torch_schemas import is_optional_tensors, is_placed
from pyffiops.frameworks.torch_schemas import number_keyword as number_keyword
from pyffiops.frameworks.torch_schemas import takes_absent as takes_absent
from pyffiops.frameworks.torch_schemas import write as write
from pyffiops.signature import Parameter

KEYWORDS = ("device", ABSENT)


class TensorFloat:
    """The number of a `float | T[N]` while a tensor holds it, as distinct from its array."""

    def __init__(self, tensor: torch.Tensor) -> None:
        self.tensor = tensor


def read_number(given: Any) -> Any:
    """Return the value for what a call has at a `number_keyword`."""
    return TensorFloat(given) if isinstance(given, torch.Tensor) else given


def placed(op: Op, values: Values) -> Iterator[tuple[Place, Any]]:
    """Yield the arrays that decide a call's device."""
    return arrays(filter(is_placed, op.description.signature.parameters), values)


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
            values[name] = read_number(kwargs.get(number_keyword(parameter)))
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
        if value is None and is_optional_tensors(parameter):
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
    if isinstance(value, TensorFloat):
        return value.tensor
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


def as_tensors(value: Any) -> Any:
    """Return a float, or a list of them, as tensors. A product is what torch leaves symbolic."""
    if isinstance(value, (list, tuple)):
        return [as_tensors(item) for item in value]
    if value is None:
        return None
    return torch.ones((), dtype=torch.float64, device="cpu") * value


def float_in_tensors(parameter: Parameter, value: Any) -> Any:
    """Return the value of one of `floats`, for the operator that takes those as tensors."""
    if not parameter.number:
        return as_tensors(value)
    is_bare = is_number(parameter, value) and not isinstance(value, TensorFloat)
    return TensorFloat(as_tensors(value)) if is_bare else value


def map_held(parameter: Parameter, value: Any, change: Callable[[torch.Tensor], Any]) -> Any:
    """Change each tensor that holds a number of this argument."""
    if isinstance(value, TensorFloat):
        return change(value.tensor)
    return value if parameter.array else private.pytree.tree_map_only(torch.Tensor, change, value)


def as_result(outputs: Values) -> Any:
    """Return outputs as an operator does: one as it is, several as a tuple."""
    return tuple(outputs.values()) if len(outputs) > 1 else next(iter(outputs.values()), None)
