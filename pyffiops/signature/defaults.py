"""Reads a parameter's default, which is a literal."""

from __future__ import annotations

import ast
from typing import Any

from pyffiops.dtypes import DTYPES
from pyffiops.signature.expressions import INT64_MAX
from pyffiops.signature.model import Parameter
from pyffiops.signature.source import Piece

_WIDER = {"float": (int,), "complex": (int, float)}


def read(piece: Piece, parameter: Parameter, node: ast.expr) -> Parameter:
    """Return the parameter with its default."""
    is_seed = bool(parameter.array and parameter.array.seed)
    if (parameter.optional or is_seed) and isinstance(node, ast.Constant) and node.value is None:
        return parameter._replace(has_default=True)
    if parameter.kind == "type" and isinstance(node, ast.Name) and node.id[0].isupper():
        return parameter._replace(has_default=True, default_variable=node.id)
    return parameter._replace(has_default=True, default=_value(piece, parameter, node))


def _value(piece: Piece, parameter: Parameter, node: ast.expr) -> Any:
    if parameter.kind == "type":
        name = node.id if isinstance(node, ast.Name) else getattr(node, "value", None)
        if not isinstance(name, str) or name not in DTYPES:
            raise piece.error(node, "the default must be a dtype, such as int8, or a variable")
        return name
    if parameter.number:
        return _literal(piece, parameter.number, node)
    if parameter.array or parameter.class_name:
        raise piece.error(node, "its only default is None, as in T[N] | None = None")
    if parameter.is_list:
        if not isinstance(node, (ast.List, ast.Tuple)) or parameter.length not in (
            None,
            len(node.elts),
        ):
            raise piece.error(node, f"the default must be a {parameter.annotation}")
        return tuple(_literal(piece, parameter.item_kind, item) for item in node.elts)
    value = _literal(piece, parameter.kind, node)
    if parameter.choices and value not in parameter.choices:
        raise piece.error(node, "the default must be one of the Literal's values")
    return value


def _literal(piece: Piece, kind: str, node: ast.expr) -> Any:
    try:
        value = ast.literal_eval(node)
    except (ValueError, TypeError, OverflowError):
        value = None
    if type(value) is int and not -INT64_MAX - 1 <= value <= INT64_MAX:
        raise piece.error(node, "this number does not fit in 64 bits")
    if type(value) in _WIDER.get(kind, ()):
        return float(value) if kind == "float" else complex(value)
    if type(value).__name__ != kind:
        raise piece.error(node, f"the default must be a literal {kind}")
    if kind == "str" and any(c == "\0" or "\ud800" <= c <= "\udfff" for c in value):
        raise piece.error(node, "a string is UTF-8 text without NUL")
    return value
