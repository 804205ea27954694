"""Reads a signature's text. It is Python syntax, but is never evaluated."""

from __future__ import annotations

import ast
import functools

from pyffiops.signature import defaults, scopes, source, types
from pyffiops.signature.expressions import ExpressionReader
from pyffiops.signature.model import (
    CALL_KEYWORDS,
    MAX_SLOTS,
    Expr,
    Parameter,
    Signature,
    SignatureError,
)
from pyffiops.signature.source import Piece

RESERVED_NAMES = (*CALL_KEYWORDS, "device")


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
        runs.update(_starred_names(argument.annotation))
    return runs, kinds


def _starred_names(node: ast.expr | None) -> list[str]:
    while isinstance(node, ast.Subscript):
        node = node.slice
    if isinstance(node, ast.Tuple):
        starred = (axis.value for axis in node.elts if isinstance(axis, ast.Starred))
        return [each.id for each in starred if isinstance(each, ast.Name)]
    if not isinstance(node, (ast.BinOp, ast.IfExp)):
        return []
    parts = types.options(node)
    return [name for part in parts if part is not node for name in _starred_names(part)]


def _declared(reader: ExpressionReader, argument: ast.arg) -> Parameter:
    piece, node = reader.piece, argument.annotation
    if node is None:
        raise piece.error(argument, f"{argument.arg} needs a name and a type, as in x: float32[N]")
    text, position = piece.text_of(node), piece.position(argument)
    is_union = isinstance(node, ast.BinOp) and isinstance(node.op, ast.BitOr)
    is_optional = is_union and types.is_none(node.right)  # type: ignore[attr-defined]
    node = node.left if is_optional else node  # type: ignore[attr-defined]
    found = Parameter(argument.arg, types.kind_of(node), text, position, optional=is_optional)
    if ("|" in text or "if" in text) and len(types.options(types.unwrapped(reader, node)[1])) > 1:
        from pyffiops.signature import alternatives

        found = alternatives.read(reader, found, node)
    else:
        found = found._replace(**types.details(reader, found.kind, node))
    if found.optional and found.kind == "type":
        raise piece.error(node, "a dtype is never None, but may follow another: type[Q] = T")
    if found.array and found.optional:
        return found._replace(array=found.array._replace(optional=True))
    if found.array and found.array.seed:
        return found._replace(has_default=True)
    return found


def _parameters(reader: ExpressionReader) -> tuple[Parameter, ...]:
    arguments = _arguments(reader.piece)
    given = [*[None] * (len(arguments.args) - len(arguments.defaults)), *arguments.defaults]
    found = []
    for index, (argument, default) in enumerate(
        zip(arguments.args + arguments.kwonlyargs, given + arguments.kw_defaults, strict=True)
    ):
        parameter = _declared(reader, argument)
        parameter = parameter._replace(keyword_only=index >= len(arguments.args))
        if reason := _input_fault(parameter):
            raise reader.piece.error(argument, reason)
        if default is not None:
            parameter = defaults.read(reader.piece, parameter, default)
        for axes in parameter.array.shapes if parameter.array else ():
            _check_input_axes(reader.piece.full_text, axes)
        found.append(parameter)
    return tuple(found)


def _input_fault(parameter: Parameter) -> str | None:
    array = parameter.array
    if switch := parameter.switch:
        return (
            "only an output can be switched off by `if`. Declare an input as X | None, and add: "
            f"where {parameter.name} is not None or not ({switch.text})"
        )
    if array and (array.zeros or array.dynamic):
        return "only an output can be Zeros or Dynamic"
    if array and array.forms and parameter.is_list:
        return "the items of an input list have one form. Write list[T[*S]], and a `where` for S"
    if array and array.seed and (parameter.optional or not parameter.keyword_only):
        return "a seed is keyword-only and never None: write *, seed: Seed"
    return None


def _check_input_axes(text: str, axes: tuple[Expr, ...]) -> None:
    seen_run = False
    for axis in axes:
        if axis.operator == "_":
            raise SignatureError("only an output can have the axis `_`", text, axis.position)
        if axis.is_run and seen_run:
            raise SignatureError(
                "an input has at most one group of variadic axes", text, axis.position
            )
        seen_run |= axis.is_run


def _outputs(reader: ExpressionReader) -> tuple[Parameter, ...]:
    piece, arguments = reader.piece, _arguments(reader.piece)
    if arguments.kwonlyargs or arguments.defaults:
        raise piece.error(
            (arguments.kwonlyargs or arguments.defaults)[0], "outputs take neither * nor defaults"
        )
    found = []
    for argument in arguments.args:
        output = _declared(reader, argument)
        if reason := _output_fault(output):
            raise piece.error(argument, reason)
        for axis in (a for axes in output.array.shapes for a in axes) if output.array else ():
            if axis.operator == "...":
                reason = "an output cannot have free axes: name them, as *S"
                raise SignatureError(reason, piece.full_text, axis.position)
        found.append(output)
    return tuple(found)


def _output_fault(output: Parameter) -> str | None:
    array = output.array
    if output.mutable_object or (array and (array.mutable or array.seed or array.shape_only)):
        return "an output is new, so it is not Mut, nor a Seed or a Shape"
    if output.choices or output.kind in ("complex", "type"):
        nearest = {"str": "str", "complex": "complex128[()]", "type": "str"}[output.kind]
        return f"an output cannot be {output.annotation}. Return {nearest}"
    if output.optional and output.kind != "array":
        return "an output may be None only if it is an array. Return an empty list, or a bool too"
    if output.number or (array and len({c for c, _ in array.forms}) < len(array.forms)):
        return (
            "a call must tell what an output will be, so it is no union. Write X if CONDITION else "
            "Y, or T[*shape(x)] for the shape of an input"
        )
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
