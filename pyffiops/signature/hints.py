"""The nearest form that a signature can say, for one that it cannot. Each follows a reason."""

from __future__ import annotations

import ast
from collections.abc import Mapping

_CALLS = {
    "abs": "max({0}, -({0}))",
    "int": "floor({0}), ceil({0}) or round({0})",
    "trunc": "floor({0}), ceil({0}) or round({0})",
    "float": "{0} * 1.0",
    "pow": "({0}) ** ({1})",
    "dim": "shape({0})[{1}]",
    "size": "prod(shape({0}))",
    "numel": "prod(shape({0}))",
    "ceil_div": "cdiv({0}, {1})",
    "round_up": "cdiv({0}, {1}) * ({1})",
    "tuple": "{0}",
}
_MEMBERS = {
    "shape": "shape({})",
    "ndim": "ndim({})",
    "dim": "ndim({})",
    "size": "shape({})",
    "numel": "prod(shape({}))",
    "stride": "stride({}, axis)",
    "strides": "stride({}, axis)",
    "dtype": "a dtype variable such as T, in the type of {}",
}
_SIGNS: dict[type, str] = {ast.LShift: "({}) * 2 ** ({})", ast.RShift: "({}) // 2 ** ({})"}
_LAST_RESORT = ". For any other size, write `_` for the axis, and set it in a PFO_SHAPE function"


def for_expression(node: ast.expr, kinds: Mapping[str, str]) -> str:
    nearest = _nearest(node, kinds)
    return f". Write {nearest}" if nearest else _LAST_RESORT


def _nearest(node: ast.expr, kinds: Mapping[str, str]) -> str | None:
    callee = node.func if isinstance(node, ast.Call) else node
    arguments = [ast.unparse(each) for each in getattr(node, "args", ()) if callee is not node]
    if isinstance(callee, ast.Attribute) and isinstance(callee.value, ast.Name):
        if callee.value.id in kinds and callee.attr in _MEMBERS:
            return _MEMBERS[callee.attr].format(callee.value.id)
        if callee.attr in ("floor", "ceil", "prod"):
            return f"{callee.attr}({', '.join(arguments)})"
    if isinstance(callee, ast.Name) and callee.id in _CALLS:
        return _CALLS[callee.id].format(*arguments, "a", "b")
    if isinstance(node, ast.BinOp) and type(node.op) in _SIGNS:
        return _SIGNS[type(node.op)].format(ast.unparse(node.left), ast.unparse(node.right))
    if isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.Invert):
        return f"(-({ast.unparse(node.operand)}) - 1)"
    if isinstance(node, (ast.Compare, ast.BoolOp)):
        return f"(1 if {ast.unparse(node)} else 0)"
    if isinstance(node, ast.List):
        return "a tuple, in round brackets"
    return None


def for_condition(node: ast.expr, kinds: Mapping[str, str]) -> str:
    text = ast.unparse(node)
    if isinstance(node, ast.Call) and text.endswith(".is_contiguous()"):
        return ". An array is dense unless it is Strided, so no condition is needed"
    if kinds.get(text, "int") not in ("int", "float"):
        return f". Write {text} is not None"
    return f". Write {text} != 0" if isinstance(node, (ast.Name, ast.BinOp)) else ""


def for_union(kinds: list[str]) -> str:
    """For a union of these kinds, of which at least two differ."""
    if set(kinds) <= {"int", "float", "complex"}:
        return f". Write {'complex' if 'complex' in kinds else 'float'}, which takes the others too"
    for kind in kinds:
        if f"list[{kind}]" in kinds and kind != "array":
            return ". Write the list or the tuple alone, and have callers wrap a single value"
    return ". Write two parameters, each with | None"
