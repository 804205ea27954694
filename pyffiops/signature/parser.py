"""Reads a signature's text. It is Python syntax, but is never evaluated."""

from __future__ import annotations

import ast
import functools

from pyffiops.signature import defaults, scopes, source, types
from pyffiops.signature.expressions import ExpressionReader
from pyffiops.signature.model import (
    CALL_KEYWORDS,
    MAX_SLOTS,
    ArrayType,
    Expr,
    Parameter,
    Signature,
    SignatureError,
)
from pyffiops.signature.source import Piece

RESERVED_NAMES = (*CALL_KEYWORDS, "device")
_PLAIN_OUTPUTS = ("int", "float", "bool", "str", "bytes", "object")


@functools.lru_cache(maxsize=1024)
def parse(text: str) -> Signature:
    """Return the signature that `text` states, or raise `SignatureError`."""
    first, second, third = source.split(text)
    names = _declared_names(first)
    parameters = _parameters(ExpressionReader(first, *names))
    outputs = _outputs(ExpressionReader(second, *names)) if second else ()
    conditions: list[Expr] = []
    if third:
        assert isinstance(third.statement, ast.Expr)
        conditions = ExpressionReader(third, *names).conditions(third.statement.value)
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


def _declared_names(piece: Piece) -> tuple[set[str], dict[str, str]]:
    """Look ahead, since a name may be used before the parameter that says what it is."""
    runs: set[str] = set()
    kinds: dict[str, str] = {}
    arguments = _arguments(piece)
    for argument in (*arguments.args, *arguments.kwonlyargs):
        kinds[argument.arg] = kind = types.kind_of(argument.annotation)
        if kind == "list[int]":
            runs.add(argument.arg)
        node = argument.annotation
        while isinstance(node, (ast.BinOp, ast.Subscript)):
            node = node.left if isinstance(node, ast.BinOp) else node.slice
        for axis in node.elts if isinstance(node, ast.Tuple) else ():
            if isinstance(axis, ast.Starred) and isinstance(axis.value, ast.Name):
                runs.add(axis.value.id)
    return runs, kinds


def _parameters(reader: ExpressionReader) -> tuple[Parameter, ...]:
    arguments = _arguments(reader.piece)
    given = [*[None] * (len(arguments.args) - len(arguments.defaults)), *arguments.defaults]
    found = []
    for index, (argument, default) in enumerate(
        zip(arguments.args + arguments.kwonlyargs, given + arguments.kw_defaults, strict=True)
    ):
        parameter = types.read(reader, argument)
        parameter = parameter._replace(keyword_only=index >= len(arguments.args))
        if reason := _input_fault(parameter):
            raise reader.piece.error(argument, reason)
        if default is not None:
            parameter = defaults.read(reader.piece, parameter, default)
        if parameter.array:
            _check_input_axes(reader.piece.full_text, parameter.array)
        found.append(parameter)
    return tuple(found)


def _input_fault(parameter: Parameter) -> str | None:
    array = parameter.array
    if parameter.switch or (array and (array.zeros or array.dynamic)):
        return "only an output can be Zeros or Dynamic, or be switched by `if`"
    if array and array.seed and (parameter.optional or not parameter.keyword_only):
        return "a seed is keyword-only and never None: write *, seed: Seed"
    return None


def _check_input_axes(text: str, array: ArrayType) -> None:
    seen_run = False
    for axis in array.axes:
        if axis.operator == "_":
            raise SignatureError("only an output can have the axis `_`", text, axis.position)
        if axis.is_run and seen_run:
            raise SignatureError("an input has at most one run of axes", text, axis.position)
        seen_run |= axis.is_run


def _outputs(reader: ExpressionReader) -> tuple[Parameter, ...]:
    piece, arguments = reader.piece, _arguments(reader.piece)
    if arguments.kwonlyargs or arguments.defaults:
        raise piece.error(
            (arguments.kwonlyargs or arguments.defaults)[0], "outputs take neither * nor defaults"
        )
    found = []
    for argument in arguments.args:
        output = types.read(reader, argument)
        if reason := _output_fault(output):
            raise piece.error(argument, reason)
        for axis in output.array.axes if output.array else ():
            if axis.operator == "...":
                reason = "an output cannot have free axes: name them, as *S"
                raise SignatureError(reason, piece.full_text, axis.position)
        found.append(output)
    return tuple(found)


def _output_fault(output: Parameter) -> str | None:
    array = output.array
    if output.mutable_object or (array and (array.mutable or array.seed or array.shape_only)):
        return "an output is new, so it is not Mut, nor a Seed or a Shape"
    if array is None and (output.optional or output.choices or output.kind not in _PLAIN_OUTPUTS):
        return (
            "an output is an array, a list of arrays, an int, a float, a bool, a str, bytes or an "
            "object, and only an array may be None"
        )
    if output.is_list and array and (output.optional or array.dynamic):
        return "a list of outputs is neither optional nor Dynamic"
    if array and array.strided and (array.zeros or array.dynamic):
        return "an output that is Zeros or Dynamic is dense, so it is not Strided"
    return None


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
