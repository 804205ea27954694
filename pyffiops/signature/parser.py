"""Reads a signature's text. It is Python syntax, but is never evaluated."""

from __future__ import annotations

import ast
import functools
from typing import Any

from pyffiops.dtypes import DTYPES
from pyffiops.signature import scopes, source
from pyffiops.signature.expressions import INT64_MAX, ExpressionReader
from pyffiops.signature.model import (
    CALL_KEYWORDS,
    MAX_AXES,
    MAX_SLOTS,
    ArrayType,
    Expr,
    Parameter,
    Signature,
    SignatureError,
)
from pyffiops.signature.source import Piece

RESERVED_NAMES = (*CALL_KEYWORDS, "device")
_SCALARS = ("int", "float", "bool", "str")
_TYPES = (
    "a type is an array such as float32[N] or T[*S], or int, float, bool, str, list[...] or type[Q]"
)


@functools.lru_cache(maxsize=1024)
def parse(text: str) -> Signature:
    """Return the signature that `text` states, or raise `SignatureError`."""
    first, second, third = source.split(text)
    runs, lists = _names_of_runs_and_lists(first)
    parameters = _parameters(ExpressionReader(first, runs, lists))
    outputs = _outputs(ExpressionReader(second, runs, lists)) if second else ()
    conditions: list[Expr] = []
    if third:
        assert isinstance(third.statement, ast.Expr)
        conditions = ExpressionReader(third, runs, lists).conditions(third.statement.value)
    signature = Signature(text, parameters, outputs, tuple(conditions))
    _check_names(signature)
    return scopes.resolve(signature)


def _arguments(piece: Piece) -> ast.arguments:
    assert isinstance(piece.statement, ast.FunctionDef)
    arguments = piece.statement.args
    for extra in (arguments.vararg, arguments.kwarg, *arguments.posonlyargs):
        if extra:
            raise piece.error(extra, "*args, **kwargs and / are not supported; list[...] is")
    if len(arguments.args) + len(arguments.kwonlyargs) > 2 * MAX_SLOTS:
        raise SignatureError(f"a signature has at most {MAX_SLOTS} parameters and outputs")
    return arguments


def _names_of_runs_and_lists(piece: Piece) -> tuple[set[str], set[str]]:
    """Look ahead, since a name may be used before the parameter that says what it is."""
    runs: set[str] = set()
    lists: set[str] = set()
    arguments = _arguments(piece)
    for argument in (*arguments.args, *arguments.kwonlyargs):
        node = argument.annotation
        head, inner = _subscript(node)
        if head == "list":
            is_ints = isinstance(inner, ast.Name) and inner.id == "int"
            (runs if is_ints else lists).add(argument.arg)
        while isinstance(node, (ast.BinOp, ast.Subscript)):
            node = node.left if isinstance(node, ast.BinOp) else node.slice
        if isinstance(node, ast.Tuple):
            for axis in node.elts:
                if isinstance(axis, ast.Starred) and isinstance(axis.value, ast.Name):
                    runs.add(axis.value.id)
    return runs, lists


def _parameters(reader: ExpressionReader) -> tuple[Parameter, ...]:
    arguments = _arguments(reader.piece)
    defaults = [*[None] * (len(arguments.args) - len(arguments.defaults)), *arguments.defaults]
    found = []
    for index, (argument, default) in enumerate(
        zip(arguments.args + arguments.kwonlyargs, defaults + arguments.kw_defaults, strict=True)
    ):
        parameter = _parameter(reader, argument, keyword_only=index >= len(arguments.args))
        if default is not None:
            value = _default(reader.piece, parameter, default)
            parameter = parameter._replace(has_default=True, default=value)
        if parameter.array:
            _check_input_axes(reader.piece.full_text, parameter.array)
        found.append(parameter)
    return tuple(found)


def _outputs(reader: ExpressionReader) -> tuple[Parameter, ...]:
    piece, arguments = reader.piece, _arguments(reader.piece)
    if arguments.kwonlyargs or arguments.defaults:
        raise piece.error(
            (arguments.kwonlyargs or arguments.defaults)[0], "outputs take neither * nor defaults"
        )
    found = []
    for argument in arguments.args:
        output = _parameter(reader, argument, keyword_only=False)
        if output.array is None or output.array.optional or output.array.mutable:
            raise piece.error(
                argument, "an output is an array or a list of arrays, not optional and not Mut"
            )
        for axis in output.array.axes:
            if axis.operator == "...":
                reason = "an output cannot have free axes: name them, as *S"
                raise SignatureError(reason, piece.full_text, axis.position)
        found.append(output)
    return tuple(found)


def _subscript(node: ast.expr | None) -> tuple[str, ast.expr | None]:
    if isinstance(node, ast.Subscript) and isinstance(node.value, ast.Name):
        return node.value.id, node.slice
    return "", None


def _parameter(reader: ExpressionReader, argument: ast.arg, *, keyword_only: bool) -> Parameter:
    piece, node = reader.piece, argument.annotation
    if node is None:
        raise piece.error(argument, f"{argument.arg} needs a name and a type, as in x: float32[N]")
    head, inner = _subscript(node)
    array = variable = None
    if isinstance(node, ast.Name) and node.id in _SCALARS:
        kind = node.id
    elif head == "type":
        if not (isinstance(inner, ast.Name) and inner.id[0].isupper()):
            raise piece.error(node, "type[...] takes a dtype variable, as in type[Q]")
        kind, variable = "type", inner.id
    elif head == "list" and isinstance(inner, ast.Name) and inner.id in ("int", "float", "str"):
        kind = f"list[{inner.id}]"
    elif head == "list" and inner is not None:
        kind, array = "list[array]", _array(reader, inner)
    elif isinstance(node, ast.BinOp) and isinstance(node.op, ast.BitOr):
        is_none = isinstance(node.right, ast.Constant) and node.right.value is None
        if not is_none or _subscript(node.left)[0] in ("", "list", "type"):
            raise piece.error(node, "only an array can be optional, written as T[N] | None")
        kind, array = "array", _array(reader, node.left)._replace(optional=True)
    else:
        kind, array = "array", _array(reader, node)
    position = piece.position(argument)
    annotation = piece.text_of(node)
    return Parameter(argument.arg, kind, annotation, position, array, variable, keyword_only)


def _array(reader: ExpressionReader, node: ast.expr) -> ArrayType:
    head, inner = _subscript(node)
    if inner is None or head in ("list", "type"):
        raise reader.piece.error(node, _TYPES)
    if head == "Mut":
        return _array(reader, inner)._replace(mutable=True)
    if head == "Strided":
        return _array(reader, inner)._replace(strided=True)
    if head not in DTYPES and not head[0].isupper():
        raise reader.piece.error(
            node,
            f"{head} is not a dtype. A dtype variable is capitalised, and the dtypes are "
            + ", ".join(DTYPES),
        )
    nodes = inner.elts if isinstance(inner, ast.Tuple) else [inner]
    if sum(not isinstance(axis, ast.Starred) for axis in nodes) > MAX_AXES:
        raise reader.piece.error(node, f"an array has at most {MAX_AXES} axes")
    axes = tuple(map(reader.axis, nodes))
    for axis in axes:
        if axis.operator == "const" and axis.value < 0:
            raise SignatureError("a size cannot be negative", reader.piece.full_text, axis.position)
    return ArrayType(head, axes)


def _check_input_axes(text: str, array: ArrayType) -> None:
    seen_run = False
    for axis in array.axes:
        if axis.operator == "_":
            raise SignatureError("only an output can have the axis `_`", text, axis.position)
        if axis.is_run and seen_run:
            raise SignatureError("an input has at most one run of axes", text, axis.position)
        seen_run |= axis.is_run


def _default(piece: Piece, parameter: Parameter, node: ast.expr) -> Any:
    if parameter.kind == "type":
        name = node.id if isinstance(node, ast.Name) else getattr(node, "value", None)
        if not isinstance(name, str) or name not in DTYPES:
            raise piece.error(node, "the default must be a dtype, such as int8")
        return name
    if parameter.array:
        if parameter.array.optional and isinstance(node, ast.Constant) and node.value is None:
            return None
        raise piece.error(node, "an array's only default is None, as in T[N] | None = None")
    if parameter.is_list:
        if not isinstance(node, (ast.List, ast.Tuple)):
            raise piece.error(node, f"the default must be a {parameter.kind}")
        return tuple(_literal(piece, parameter.item_kind, item) for item in node.elts)
    return _literal(piece, parameter.kind, node)


def _literal(piece: Piece, kind: str, node: ast.expr) -> Any:
    negated = isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.USub)
    inner = node.operand if isinstance(node, ast.UnaryOp) and negated else node
    value: Any = inner.value if isinstance(inner, ast.Constant) else None
    if negated:
        value = -value if type(value) in (int, float) else None
    if type(value) is int and not -INT64_MAX - 1 <= value <= INT64_MAX:
        raise piece.error(node, "this number does not fit in 64 bits")
    if kind == "float" and type(value) is int:
        return float(value)
    if type(value).__name__ != kind:
        raise piece.error(node, f"the default must be a literal {kind}")
    if kind == "str" and any(c == "\0" or "\ud800" <= c <= "\udfff" for c in value):
        raise piece.error(node, "a string is UTF-8 text without NUL")
    return value


def _check_names(signature: Signature) -> None:
    seen = set()
    for parameter in (*signature.parameters, *signature.outputs):
        name, reason = parameter.name, ""
        if name in RESERVED_NAMES:
            reason = f"the name {name} is reserved, as are " + ", ".join(RESERVED_NAMES)
        elif name.startswith("_"):
            reason = "a name cannot begin with _"
        elif name in seen:
            reason = f"the name {name} is used twice"
        if reason:
            raise SignatureError(reason, signature.text, parameter.position)
        seen.add(name)
    slots = signature.slots
    if len(slots) > MAX_SLOTS:
        reason = f"a signature has at most {MAX_SLOTS} parameters and outputs"
        raise SignatureError(reason, signature.text, slots[MAX_SLOTS].position)
