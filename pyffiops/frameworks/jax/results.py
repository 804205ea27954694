"""What a JAX function returns: an op's outputs, and then the new values of its `Mut` arrays."""

from __future__ import annotations

import functools
from typing import Any

from pyffiops.calling.op import Op, result_type
from pyffiops.frameworks.arguments import Values, is_mutable, read_skipped, thawed
from pyffiops.frameworks.inference import SCALAR_DTYPES
from pyffiops.signature import Parameter
from pyffiops.signature.model import ArrayType


@functools.cache
def updated(op: Op) -> tuple[Parameter, ...]:
    return tuple(filter(is_mutable, op.description.signature.parameters))


def returned(op: Op) -> tuple[Parameter, ...]:
    return (*op.description.signature.outputs, *updated(op))


def scalars(op: Op) -> list[Parameter]:
    return [output for output in op.description.signature.outputs if output.kind in SCALAR_DTYPES]


def as_array(result: Parameter) -> Parameter:
    """In a trace, a scalar output is an array with no axes."""
    if result.kind not in SCALAR_DTYPES:
        return result
    return result._replace(kind="array", array=ArrayType(SCALAR_DTYPES[result.kind], ()))


def traced(op: Op) -> tuple[Parameter, ...]:
    return tuple(map(as_array, returned(op)))


@functools.cache
def tuple_type(op: Op) -> Any:
    """Return the named tuple for an op with several results."""
    return result_type(tuple(each.name for each in returned(op)))


def serialized_name(op: Op) -> str:
    """Return what exported programs call that named tuple."""
    return f"pyffiops.Outputs({', '.join(tuple_type(op)._fields)})"


def pack(op: Op, values: Values) -> Any:
    """Return one result as it is, several as a named tuple, and none as None."""
    items = [thawed(each, values[each.name]) for each in returned(op)]
    return tuple_type(op)(*items) if len(items) > 1 else next(iter(items), None)


def read_out(op: Op, out: Any) -> tuple[Any, ...] | None:
    return None if out is None else read_skipped(op, out, "JAX arrays are immutable")
