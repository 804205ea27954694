"""Reads axes and `where` conditions from Python syntax trees."""

from __future__ import annotations

import ast

from pyffiops.signature.model import MAX_NESTING, Expr
from pyffiops.signature.source import Piece

INT64_MAX = 2**63 - 1

_ARITHMETIC: dict[type, str] = {
    ast.Add: "+",
    ast.Sub: "-",
    ast.Mult: "*",
    ast.FloorDiv: "//",
    ast.Mod: "%",
}
_COMPARISONS: dict[type, str] = {
    ast.Eq: "==",
    ast.NotEq: "!=",
    ast.Lt: "<",
    ast.LtE: "<=",
    ast.Gt: ">",
    ast.GtE: ">=",
}
_FUNCTIONS = {"cdiv": 2, "min": 2, "max": 2, "prod": 1, "len": 1, "drop": 2, "broadcast": 2}


class ExpressionReader:
    """Reads one piece of a signature. `runs` and `lists` hold the names that are not integers."""

    def __init__(self, piece: Piece, runs: set[str], lists: set[str]) -> None:
        self.piece, self.runs, self.lists = piece, runs, lists

    def axis(self, node: ast.expr) -> Expr:
        """Read one entry between an array's brackets."""
        if isinstance(node, ast.Starred):
            return self.run(node.value, 1)
        if isinstance(node, ast.Constant) and node.value is Ellipsis:
            return self._make(node, "...")
        if isinstance(node, ast.Name) and node.id == "_":
            return self._make(node, "_")
        return self.integer(node, 1)

    def conditions(self, node: ast.expr) -> list[Expr]:
        """Read comparisons joined by `and`."""
        if isinstance(node, ast.BoolOp) and isinstance(node.op, ast.And):
            return [condition for value in node.values for condition in self.conditions(value)]
        if not isinstance(node, ast.Compare):
            raise self.piece.error(node, "`where` takes comparisons joined by `and`")
        sides = [self._any(side, 1) for side in (node.left, *node.comparators)]
        found = []
        for comparison, left, right in zip(node.ops, sides, sides[1:], strict=False):
            operator = _COMPARISONS.get(type(comparison))
            if operator is None:
                raise self.piece.error(node, "the comparisons are ==, !=, <, <=, > and >=")
            if left.is_run != right.is_run or (left.is_run and operator not in ("==", "!=")):
                raise self.piece.error(node, "a run of axes can only be == or != to another run")
            text = f"{left.text} {operator} {right.text}"
            found.append(Expr(operator, (left, right), None, text, left.position))
        return found

    def integer(self, node: ast.expr, depth: int) -> Expr:
        found = self._any(node, depth)
        if found.is_run:
            raise self.piece.error(
                node, f"{found.text} is a run of axes, but one integer is needed here"
            )
        return found

    def run(self, node: ast.expr, depth: int) -> Expr:
        found = self._any(node, depth)
        if found.operator == "axis" and found.value not in self.runs:
            return found._replace(operator="run")  # reported with the other unbound names
        if not found.is_run:
            raise self.piece.error(node, f"{found.text} is one integer, but a run is needed here")
        return found

    def _make(self, node: ast.expr, operator: str, *operands: Expr, value: object = None) -> Expr:
        return Expr(operator, operands, value, self.piece.text_of(node), self.piece.position(node))

    def _any(self, node: ast.expr, depth: int) -> Expr:
        if depth > MAX_NESTING:
            raise self.piece.error(node, f"expressions nest at most {MAX_NESTING} levels deep")
        if isinstance(node, ast.Name):
            if node.id.startswith("_"):
                raise self.piece.error(
                    node, "`_` stands alone, for an output axis, and no name may begin with it"
                )
            return self._make(node, "run" if node.id in self.runs else "axis", value=node.id)
        if isinstance(node, ast.Constant) and type(node.value) is int:
            if node.value > INT64_MAX:
                raise self.piece.error(node, "this number does not fit in 64 bits")
            return self._make(node, "const", value=node.value)
        if isinstance(node, ast.BinOp) and type(node.op) in _ARITHMETIC:
            left, right = self.integer(node.left, depth + 1), self.integer(node.right, depth + 1)
            return self._make(node, _ARITHMETIC[type(node.op)], left, right)
        if isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.USub):
            operand = self.integer(node.operand, depth + 1)
            if operand.operator == "const":
                return self._make(node, "const", value=-operand.value)
            return self._make(node, "-", self._make(node, "const", value=0), operand)
        if isinstance(node, ast.Call):
            return self._call(node, depth + 1)
        if isinstance(node, ast.Subscript):
            return self._subscript(node, depth + 1)
        if isinstance(node, ast.Tuple):
            items = (
                self.run(item.value, depth + 1)
                if isinstance(item, ast.Starred)
                else self.integer(item, depth + 1)
                for item in node.elts
            )
            return self._make(node, "tuple", *items)
        raise self.piece.error(
            node, f"an axis is made of integers, names, + - * // % and {', '.join(_FUNCTIONS)}"
        )

    def _subscript(self, node: ast.Subscript, depth: int) -> Expr:
        run, index = self.run(node.value, depth), node.slice
        if not isinstance(index, ast.Slice):
            return self._make(node, "index", run, self.integer(index, depth))
        if index.step is not None:
            raise self.piece.error(index.step, "a slice of a run takes no step")
        start, stop = (
            self.integer(bound, depth) if bound else self._make(node, "const", value=default)
            for bound, default in ((index.lower, 0), (index.upper, INT64_MAX))
        )
        return self._make(node, "slice", run, start, stop)

    def _call(self, node: ast.Call, depth: int) -> Expr:
        name = node.func.id if isinstance(node.func, ast.Name) else ""
        if name not in _FUNCTIONS:
            raise self.piece.error(node, f"the functions are {', '.join(_FUNCTIONS)}")
        count, chains = _FUNCTIONS[name], name in ("min", "max", "broadcast")
        if node.keywords or len(node.args) < count or (len(node.args) > count and not chains):
            plural = "s" if count > 1 else ""
            raise self.piece.error(node, f"{name}() takes {count} positional argument{plural}")
        first, *others = node.args
        if name == "len" and isinstance(first, ast.Name) and first.id in self.lists:
            return self._make(node, "count", value=first.id)
        if not others:
            return self._make(node, name, self.run(first, depth))
        if name == "drop":
            return self._make(node, name, self.run(first, depth), self._any(others[0], depth))
        read = self.run if name == "broadcast" else self.integer
        depth += len(others) - 1
        found = read(first, depth)
        for other in others:
            found = self._make(node, name, found, read(other, depth))
        return found
