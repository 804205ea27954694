"""Reads axes and `where` conditions from Python syntax trees."""

from __future__ import annotations

import ast

from pyffiops.signature.model import MAX_NESTING, ROUNDINGS, Expr, SignatureError
from pyffiops.signature.source import Piece

INT64_MAX = 2**63 - 1

_ARITHMETIC: dict[type, str] = {
    ast.Add: "+",
    ast.Sub: "-",
    ast.Mult: "*",
    ast.FloorDiv: "//",
    ast.Mod: "%",
    ast.Pow: "**",
    ast.BitAnd: "&",
    ast.Div: "/",
}
_COMPARISONS: dict[type, str] = {
    ast.Eq: "==",
    ast.NotEq: "!=",
    ast.Lt: "<",
    ast.LtE: "<=",
    ast.Gt: ">",
    ast.GtE: ">=",
}
_TEXTS = ("str", "text")
_FUNCTIONS = {"cdiv": 2, "min": 2, "max": 2, "prod": 1, "len": 1, "drop": 2, "broadcast": 2}
_FUNCTIONS |= {"replace": 3, "shape": 1, "ndim": 1, "stride": 2, **dict.fromkeys(ROUNDINGS, 1)}


class ExpressionReader:
    """Reads one piece of a signature, given the names of its runs and its parameters' kinds.

    The kind of a parameter that is a number or an array reads like `int | array`.
    """

    def __init__(self, piece: Piece, runs: set[str], kinds: dict[str, str]) -> None:
        self.piece, self.runs, self.kinds = piece, runs, kinds

    def _kind(self, node: ast.expr) -> str:
        """Return the kind of the parameter that a node names, as far as its value is concerned."""
        kind = self.kinds.get(node.id, "") if isinstance(node, ast.Name) else ""
        return kind.removesuffix(" | array")

    def _unknown(self, node: ast.expr, reason: str) -> SignatureError:
        from pyffiops.signature import hints

        return self.piece.error(node, reason + hints.for_expression(node, self.kinds))

    def axis(self, node: ast.expr) -> Expr:
        """Read one entry between an array's brackets."""
        if isinstance(node, ast.Starred):
            return self.run(node.value, 1)
        if isinstance(node, ast.Constant) and node.value is Ellipsis:
            return self._make(node, "...")
        if isinstance(node, ast.Name) and node.id == "_":
            return self._make(node, "_")
        return self.integer(node, 1)

    def conditions(self, node: ast.expr, depth: int = 1) -> list[Expr]:
        """Read truths joined by `and`."""
        if depth > MAX_NESTING:
            raise self.piece.error(node, f"expressions nest at most {MAX_NESTING} levels deep")
        if isinstance(node, ast.BoolOp) and isinstance(node.op, ast.And):
            return [each for value in node.values for each in self.conditions(value, depth)]
        if isinstance(node, ast.BoolOp):
            return [self._either(node, "or", [self.truth(v, depth + 1) for v in node.values])]
        if isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.Not):
            return [self._make(node, "not", self.truth(node.operand, depth + 1))]
        if isinstance(node, ast.Name) and self._kind(node) == "bool":
            return [self._make(node, "bool", value=node.id)]
        if not isinstance(node, ast.Compare):
            from pyffiops.signature import hints

            reason = "a condition is made of comparisons and bool parameters, with and, or and not"
            raise self.piece.error(node, reason + hints.for_condition(node, self.kinds))
        sides = [node.left, *node.comparators]
        return [
            self._comparison(node, comparison, left, right, depth)
            for comparison, left, right in zip(node.ops, sides, sides[1:], strict=False)
        ]

    def truth(self, node: ast.expr, depth: int) -> Expr:
        return self._either(node, "and", self.conditions(node, depth))

    def _either(self, node: ast.expr, operator: str, truths: list[Expr]) -> Expr:
        """Join halves, so that a long chain cannot make the evaluators recurse deeply."""
        if len(truths) == 1:
            return truths[0]
        halves = truths[: len(truths) // 2], truths[len(truths) // 2 :]
        return self._make(node, operator, *(self._either(node, operator, h) for h in halves))

    def _comparison(
        self, node: ast.expr, comparison: ast.cmpop, left: ast.expr, right: ast.expr, depth: int
    ) -> Expr:
        if isinstance(comparison, (ast.In, ast.NotIn)):
            if not (isinstance(right, (ast.Tuple, ast.List, ast.Set)) and right.elts):
                raise self.piece.error(right, "`in` takes a tuple of values, as in D in (64, 128)")
            equal = [self._comparison(node, ast.Eq(), left, each, depth) for each in right.elts]
            found = self._either(node, "or", equal)
            return found if isinstance(comparison, ast.In) else self._make(node, "not", found)
        if isinstance(comparison, (ast.Is, ast.IsNot)):
            is_none = isinstance(right, ast.Constant) and right.value is None
            if not (is_none and isinstance(left, ast.Name) and left.id in self.kinds):
                raise self.piece.error(node, "`is` compares a parameter with None")
            found = self._make(node, "present", value=left.id)
            return found if isinstance(comparison, ast.IsNot) else self._make(node, "not", found)
        operator = _COMPARISONS[type(comparison)]
        first, second = self._side(left, depth), self._side(right, depth)
        sorts = {"run" if s.is_run else "text" * (s.operator in _TEXTS) for s in (first, second)}
        if sorts != {""} and (len(sorts) > 1 or operator not in ("==", "!=")):
            what = "group of variadic axes" if "run" in sorts else "string"
            raise self.piece.error(node, f"a {what} can only be == or != to another")
        text = f"{first.text} {operator} {second.text}"
        return Expr(operator, (first, second), None, text, first.position)

    def _side(self, node: ast.expr, depth: int) -> Expr:
        """Strings can be compared, but take part in nothing else."""
        if isinstance(node, ast.Name) and self._kind(node) == "str":
            return self._make(node, "str", value=node.id)
        if isinstance(node, ast.Constant) and type(node.value) is str and node.value.isprintable():
            return self._make(node, "text", value=node.value)
        return self._any(node, depth)

    def _number(self, node: ast.expr, depth: int) -> Expr:
        found = self._any(node, depth)
        if found.is_run:
            raise self.piece.error(
                node,
                f"{found.text} stands for variadic axes, but one integer is needed here. Take one, "
                f"as in {found.text}[0], or change one with *replace({found.text}, axis, size)",
            )
        return found

    def integer(self, node: ast.expr, depth: int) -> Expr:
        return self._no_float(node, self._number(node, depth))

    def _no_float(self, node: ast.expr, found: Expr) -> Expr:
        if found.is_float:
            reason = (
                f"{found.text} is a float, but an integer is needed here. Say how it rounds, as in "
                f"round({found.text}), floor(...) or ceil(...)"
            )
            raise self.piece.error(node, reason + ", or use // or cdiv" * (found.operator == "/"))
        return found

    def run(self, node: ast.expr, depth: int) -> Expr:
        found = self._any(node, depth)
        if found.operator == "axis" and found.value not in self.runs:
            return found._replace(operator="run")  # reported with the other unbound names
        if not found.is_run:
            raise self.piece.error(
                node, f"{found.text} is one number, but variadic axes are needed here"
            )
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
            if self._kind(node) == "float":
                return self._make(node, "float", value=node.id)
            return self._make(node, "run" if node.id in self.runs else "axis", value=node.id)
        if isinstance(node, ast.Constant) and type(node.value) is int:
            if node.value > INT64_MAX:
                raise self.piece.error(node, "this number does not fit in 64 bits")
            return self._make(node, "const", value=node.value)
        if isinstance(node, ast.Constant) and type(node.value) is float:
            return self._make(node, "number", value=node.value)
        if isinstance(node, ast.BinOp) and (sign := _ARITHMETIC.get(type(node.op))):
            read = self._number if sign in ("+", "-", "*", "/") else self.integer
            return self._make(node, sign, read(node.left, depth + 1), read(node.right, depth + 1))
        if isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.USub):
            operand = self._number(node.operand, depth + 1)
            if operand.operator in ("const", "number"):
                return self._make(node, operand.operator, value=-operand.value)
            return self._make(node, "-", self._make(node, "const", value=0), operand)
        if isinstance(node, ast.IfExp):
            then, otherwise = (
                self._no_float(each, self._any(each, depth + 1))
                for each in (node.body, node.orelse)
            )
            if then.is_run != otherwise.is_run:
                raise self.piece.error(
                    node, "`if` chooses between two integers, or two groups of axes"
                )
            return self._make(node, "if", self.truth(node.test, depth + 1), then, otherwise)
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
        raise self._unknown(
            node,
            f"an axis is made of numbers, names, + - * / // % ** & and {', '.join(_FUNCTIONS)}",
        )

    def _subscript(self, node: ast.Subscript, depth: int) -> Expr:
        if isinstance(node.value, ast.Name) and self._kind(node.value) == "list[float]":
            return self._make(node, "item", self.integer(node.slice, depth), value=node.value.id)
        run, index = self.run(node.value, depth), node.slice
        if not isinstance(index, ast.Slice):
            return self._make(node, "index", run, self.integer(index, depth))
        if index.step is not None:
            raise self.piece.error(index.step, "a slice of variadic axes takes no step")
        start, stop = (
            self.integer(bound, depth) if bound else self._make(node, "const", value=default)
            for bound, default in ((index.lower, 0), (index.upper, INT64_MAX))
        )
        return self._make(node, "slice", run, start, stop)

    def _call(self, node: ast.Call, depth: int) -> Expr:
        name = node.func.id if isinstance(node.func, ast.Name) else ""
        if name not in _FUNCTIONS:
            raise self._unknown(node, f"the functions are {', '.join(_FUNCTIONS)}")
        count, chains = _FUNCTIONS[name], name in ("min", "max", "broadcast")
        if node.keywords or len(node.args) < count or (len(node.args) > count and not chains):
            plural = "s" if count > 1 else ""
            raise self.piece.error(node, f"{name}() takes {count} positional argument{plural}")
        first, *others = node.args
        if (
            name == "len"
            and isinstance(first, ast.Name)
            and self.kinds.get(first.id) == "list[array]"
        ):
            return self._make(node, "count", value=first.id)
        if name in ("shape", "ndim", "stride"):
            return self._of_array(node, name, depth)
        if name in ROUNDINGS:
            number = self._number(first, depth)
            return self._make(node, name, number) if number.is_float else number
        if name == "replace":
            axis, size = (self.integer(each, depth) for each in others)
            return self._make(node, name, self.run(first, depth), axis, size)
        if not others:
            return self._make(node, name, self.run(first, depth))
        if name == "drop":
            axes = self._no_float(others[0], self._any(others[0], depth))
            return self._make(node, name, self.run(first, depth), axes)
        read = self.run if name == "broadcast" else self.integer
        depth += len(others) - 1
        found = read(first, depth)
        for other in others:
            found = self._make(node, name, found, read(other, depth))
        return found

    def _of_array(self, node: ast.Call, name: str, depth: int) -> Expr:
        array = node.args[0]
        if not (isinstance(array, ast.Name) and self.kinds.get(array.id, "").endswith("array")):
            raise self.piece.error(array, f"{name}() takes the name of one input array")
        if name == "stride":
            return self._make(node, name, self.integer(node.args[1], depth), value=array.id)
        shape = self._make(node, "shape", value=array.id)
        return shape if name == "shape" else self._make(node, "len", shape)
