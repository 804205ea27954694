"""Reads the type of one parameter or output."""

from __future__ import annotations

import ast
from typing import Any

from pyffiops.dtypes import COUNTERPARTS, DTYPES
from pyffiops.signature.expressions import ExpressionReader
from pyffiops.signature.model import MAX_AXES, ArrayType, Expr, SignatureError

_SCALARS = ("int", "float", "bool", "str", "bytes", "complex")
NUMBERS = ("int", "float", "bool")
"""The kinds that may be given in place of an array."""
_WRAPPERS = {
    "Mut": "mutable",
    "Strided": "strided",
    "Fortran": "fortran",
    "Host": "host",
    "NoGrad": "no_grad",
    "Zeros": "zeros",
    "Dynamic": "dynamic",
    "Shape": "shape_only",
}
_TYPES = (
    f"a type is an array such as float32[N] or T[*S], or {', '.join(_SCALARS)}, Literal[...], "
    "list[...], tuple[...], type[Q], Seed or a class"
)
_SEED = ArrayType("int64", (Expr("const", (), 1, "1"),), seed=True)


def _subscript(node: ast.expr | None) -> tuple[str, list[ast.expr]]:
    if isinstance(node, ast.Subscript) and isinstance(node.value, ast.Name):
        return node.value.id, node.slice.elts if isinstance(node.slice, ast.Tuple) else [node.slice]
    return "", []


def _name(node: ast.expr | None) -> str:
    return node.id if isinstance(node, ast.Name) else ""


def is_none(node: ast.expr) -> bool:
    return isinstance(node, ast.Constant) and node.value is None


def options(node: ast.expr) -> list[ast.expr]:
    """Return the types that `|` and `if` join."""
    if isinstance(node, ast.BinOp) and isinstance(node.op, ast.BitOr):
        return [*options(node.left), *options(node.right)]
    if isinstance(node, ast.IfExp):
        return [*options(node.body), *options(node.orelse)]
    return [node]


def kind_of(node: ast.expr | None) -> str:
    """Return the `Parameter.kind` that a type has if it is well formed, or `int | array`."""
    if isinstance(node, (ast.BinOp, ast.IfExp)) and len(parts := options(node)) > 1:
        kinds = dict.fromkeys(kind_of(each) for each in parts if not is_none(each))
        numbers = [kind for kind in kinds if kind in NUMBERS and "array" in kinds]
        return f"{numbers[0]} | array" if numbers else next(iter(kinds), "array")
    if name := _name(node):
        return (
            name
            if name in _SCALARS
            else "object"
            if name != "Seed" and name[0].isupper()
            else "array"
        )
    head, items = _subscript(node)
    first = items[0] if items else None
    if head in ("list", "tuple"):
        return f"list[{_name(first) if _name(first) in ('int', 'float', 'str') else 'array'}]"
    if head == "Literal" and isinstance(getattr(first, "value", None), str):
        return "str"
    if head == "Mut" and _name(first):
        return kind_of(first)
    return "type" if head == "type" else "array"


def unwrapped(reader: ExpressionReader, node: ast.expr) -> tuple[list[ast.Subscript], ast.expr]:
    """Return the `list[...]` and modifiers around a type, the outermost first, and that type."""
    wrappers = []
    while isinstance(node, ast.Subscript):
        head, items = _subscript(node)
        if not ((head == "list" and len(items) == 1) or _is_wrapper(reader, head, items)):
            break
        wrappers.append(node)
        node = items[0]
    return wrappers, node


def details(reader: ExpressionReader, kind: str, node: ast.expr) -> dict[str, Any]:
    """Return the fields of a `Parameter` for a type that has no `|` or `if`."""
    piece, (head, items) = reader.piece, _subscript(node)
    if kind == "array":
        return {"array": _SEED if _name(node) == "Seed" else _array(reader, node)}
    if _name(node) and kind != "object":
        return {}
    if kind == "object" and (_name(node) or len(items) == 1):
        return {"class_name": _name(items[0] if head else node), "mutable_object": bool(head)}
    if head == "type":
        if len(items) != 1 or not _name(items[0])[:1].isupper():
            raise piece.error(node, "type[...] takes a dtype variable, as in type[Q]")
        return {"variable": _name(items[0])}
    if head == "Literal":
        values = [getattr(item, "value", None) for item in items]
        if not all(isinstance(value, str) and value.isprintable() for value in values):
            raise piece.error(node, 'Literal[...] takes printable strings, as in Literal["a", "b"]')
        return {"choices": tuple(values)}
    if head == "list" and len(items) == 1:
        return {"array": _array(reader, items[0])} if kind == "list[array]" else {}
    if head == "tuple" and kind != "list[array]":
        if len(items) == 2 and getattr(items[1], "value", None) is Ellipsis:
            return {}
        if len({_name(item) for item in items}) == 1:
            return {"length": len(items)}
    if head == "tuple":
        raise piece.error(node, "a tuple holds only int, float or str, as in tuple[int, int]")
    raise piece.error(node, _TYPES)


def _array(reader: ExpressionReader, node: ast.expr) -> ArrayType:
    piece, (head, items) = reader.piece, _subscript(node)
    if _is_wrapper(reader, head, items):
        array = _array(reader, items[0])._replace(**{_WRAPPERS[head]: True})  # type: ignore[arg-type]
        if array.fortran and array.strided:
            raise piece.error(node, "an array is Fortran or Strided, not both")
        if array.shape_only and (array.mutable or array.strided or array.fortran):
            raise piece.error(node, "a Shape has no elements, so it is not Mut, Strided or Fortran")
        return array._replace(no_grad=array.no_grad or array.shape_only)
    derived = ""
    if isinstance(node, ast.Subscript) and isinstance(call := node.value, ast.Call):
        derived, head = _name(call.func), _name(call.args[0]) if len(call.args) == 1 else ""
        if derived not in COUNTERPARTS or call.keywords or not head[:1].isupper():
            raise piece.error(call, "a dtype comes from another as real(T) or complex(T)")
        items = node.slice.elts if isinstance(node.slice, ast.Tuple) else [node.slice]
    if head == "list":
        reason = "lists do not nest. Write a list of arrays, as in list[Dynamic[int64[K]]]"
        raise piece.error(node, reason if len(items) == 1 else _TYPES)
    if head in ("", "tuple", "type", "Mut", "Strided"):
        raise piece.error(node, _TYPES)
    if head not in DTYPES and not head[0].isupper():
        raise piece.error(
            node,
            f"{head} is not a dtype. A dtype variable is capitalised, and the dtypes are "
            + ", ".join(DTYPES),
        )
    if head in ("List", "Optional", "Sequence", "Tuple") and _holds_a_type(reader, items):
        raise piece.error(node, spelling_hint(head))
    if sum(not isinstance(axis, ast.Starred) for axis in items) > MAX_AXES:
        raise piece.error(node, f"an array has at most {MAX_AXES} axes")
    axes = tuple(map(reader.axis, items))
    for axis in axes:
        if axis.operator == "const" and axis.value < 0:
            raise SignatureError("a size cannot be negative", piece.full_text, axis.position)
    return ArrayType(head, axes, derived=derived)


def _holds_a_type(reader: ExpressionReader, items: list[ast.expr]) -> bool:
    """`X[S[0]]` has an axis between its brackets, and `X[T[N]]` an array."""
    inner = options(items[0])[0] if len(items) == 1 else None
    return isinstance(inner, ast.Subscript) and (
        _name(inner.value) not in reader.runs
        if isinstance(inner.value, ast.Name)
        else _name(getattr(inner.value, "func", None)) in COUNTERPARTS
    )


def _is_wrapper(reader: ExpressionReader, head: str, items: list[ast.expr]) -> bool:
    """All but the first two are dtype variables in `Host[N]`, as they were before they wrapped."""
    is_reserved = head in ("Mut", "Strided") and len(items) == 1
    return is_reserved or (head in _WRAPPERS and _holds_a_type(reader, items))


def spelling_hint(name: str) -> str:
    """Return how to write what was probably meant by a dtype variable or a class, or nothing."""
    if name.lower() in DTYPES:
        return f"{name} is spelt {name.lower()}, as in {name.lower()}[N]"
    if name in ("Tensor", "Array", "NDArray"):
        return f"{name} is spelt as a dtype and axes, such as float32[N] or T[*S]"
    spellings = {"List": "list[X]", "Sequence": "list[X]", "Tuple": "tuple[X, X]"}
    spelling = {**spellings, "Optional": "X | None"}.get(name)
    return f"{name}[X] is spelt {spelling}" if spelling else ""
