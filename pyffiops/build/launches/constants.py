"""Lists the values that a launch's compile-time arguments can have, with when each applies.

Those are template arguments, and Triton's constexpr arguments and options. The kernel is compiled
for each, since no compiler is there when it is called.
"""

from __future__ import annotations

import ast
import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from math import inf
from typing import Any, NamedTuple

from pyffiops.errors import BuildError
from pyffiops.signature import Expr, Signature

MAX_CASES = 256
_OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.BitAnd: operator.and_,
    ast.Pow: lambda base, exponent: base ** range(64).index(exponent),
    ast.USub: operator.neg,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
    ast.In: lambda item, items: item in items,
    ast.NotIn: lambda item, items: item not in items,
}


def _power_of_two(size: int) -> int:
    return 1 << max(size - 1, 0).bit_length()


_FUNCTIONS: dict[str, Callable[..., Any]] = {"min": min, "max": max}
_FUNCTIONS |= {"cdiv": lambda a, b: -(-a // b), "next_power_of_2": _power_of_two}

Limits = tuple[float, float]
Choices = list[tuple[str, Any]]
"""Conditions, each with the value that something then has."""


class Case(NamedTuple):
    conditions: list[str]
    values: list[Any]


class _Undecided(Exception):
    def __init__(self, key: str, choices: Choices) -> None:
        self.key, self.choices = key, choices


class _Unlimited(Exception):
    """Its argument is the text of what may have any value."""


def cases(nodes: Sequence[ast.expr], signature: Signature, names: Mapping[str, Any]) -> list[Case]:
    """`names` has the values of those that are not the signature's."""
    found: list[Case] = []
    pending: list[tuple[list[str], dict[str, Any]]] = [([], {})]
    while pending:
        conditions, decided = pending.pop()
        folder = _Folder(signature, names, decided)
        try:
            found.append(Case(conditions, list(map(folder.value, nodes))))
        except _Undecided as question:
            for condition, value in reversed(question.choices):
                pending.append(([*conditions, f"({condition})"], {**decided, question.key: value}))
        except _Unlimited as error:
            raise BuildError(
                f"{error} must be known when the kernel is compiled, but is not one of a few "
                "values. Use a number, a bool or Literal parameter, or `a if condition else b`. An "
                "axis can be used after `where N in (64, 128)`, and next_power_of_2(N) after "
                "`where N <= 8192`."
            ) from None
        except (ArithmeticError, TypeError, ValueError) as error:
            raise BuildError(f"a compile-time argument has no value: {error}.") from None
        if len(found) + len(pending) > MAX_CASES:
            raise BuildError(f"its compile-time arguments have over {MAX_CASES} combinations.")
    return found


class _Folder:
    def __init__(self, signature: Signature, names: Mapping[str, Any], decided: dict[str, Any]):
        self.parameters = {each.name: each for each in signature.slots}
        self.conditions, self.names, self.decided = signature.conditions, names, decided

    def _decide(self, key: str, choices: Choices) -> Any:
        if key not in self.decided:
            raise _Undecided(key, choices)
        return self.decided[key]

    def _truth(self, text: str) -> bool:
        return bool(self._decide(text, [(text, True), (f"not ({text})", False)]))

    def value(self, node: ast.expr, limits: Limits = (0, inf)) -> Any:
        """Beyond `limits`, all values would come to the same."""
        if isinstance(node, ast.Constant):
            return node.value
        if isinstance(node, ast.Tuple):
            return tuple(map(self.value, node.elts))
        if isinstance(node, ast.IfExp):
            return self.value(node.body if self.value(node.test) else node.orelse)
        if isinstance(node, ast.BoolOp):
            return (all if isinstance(node.op, ast.And) else any)(map(self.value, node.values))
        if isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.Not):
            return not self.value(node.operand)
        if isinstance(node, ast.Compare):
            return self._comparison(node)
        if listed := self._listed(ast.unparse(node)):
            return self._decide(ast.unparse(node), listed)
        if isinstance(node, ast.UnaryOp) and type(node.op) in _OPERATORS:
            return _OPERATORS[type(node.op)](self.value(node.operand))
        if isinstance(node, ast.BinOp) and type(node.op) in _OPERATORS:
            sides = self.value(node.left), self.value(node.right)
            if not all(isinstance(side, (int, float)) for side in sides):
                raise TypeError(f"{ast.unparse(node)} is no arithmetic on numbers")
            return _OPERATORS[type(node.op)](*sides)
        if isinstance(node, ast.Call) and not node.keywords:
            return self._call(node, limits)
        return self._name(ast.unparse(node))

    def _name(self, name: str) -> Any:
        parameter = self.parameters.get(name)
        if parameter is None and name in self.names:
            return self.names[name]
        if parameter and parameter.optional and self._truth(f"{name} is None"):
            return None
        if parameter and parameter.kind == "bool":
            return self._truth(name)
        if parameter and parameter.choices:
            return self._decide(name, [(f"{name} == {c!r}", c) for c in parameter.choices])
        raise _Unlimited(name)

    def _comparison(self, node: ast.Compare) -> bool:
        if isinstance(node.ops[0], (ast.Is, ast.IsNot)) and len(node.ops) == 1:
            parameter = self.parameters.get(ast.unparse(node.left))
            if parameter is None or ast.unparse(node.comparators[0]) != "None":
                raise TypeError("`is` compares a parameter with None")
            is_none = parameter.optional and self._truth(f"{parameter.name} is None")
            return is_none == isinstance(node.ops[0], ast.Is)
        try:
            sides = list(map(self.value, (node.left, *node.comparators)))
            steps = zip(node.ops, sides, sides[1:], strict=False)
            return all(_OPERATORS[type(sign)](left, right) for sign, left, right in steps)
        except (_Unlimited, KeyError):
            return self._truth(ast.unparse(node))

    def _call(self, node: ast.Call, limits: Limits) -> Any:
        name, (low, high) = ast.unparse(node.func), limits
        if name not in _FUNCTIONS:
            raise _Unlimited(ast.unparse(node))
        inner = {
            "min": (low, min([high, *_numbers(node.args)])),
            "max": (max([low, *_numbers(node.args)]), high),
        }.get(name, (0, inf))
        try:
            return _FUNCTIONS[name](*(self.value(each, inner) for each in node.args))
        except _Unlimited:
            if name != "next_power_of_2" or len(node.args) != 1:
                raise
        return self._power(node.args[0], low, min([high, *self._bounds(node.args[0])]))

    def _power(self, node: ast.expr, low: float, high: float) -> Any:
        size = f"({ast.unparse(node)})"
        if high == inf:
            raise _Unlimited(f"next_power_of_2{size}")
        powers = [2**exponent for exponent in range(_power_of_two(int(high)).bit_length())]
        powers = [power for power in powers if 2 * power > low] or powers[-1:]
        choices = [(f"{size} <= {power}", power) for power in powers[:1]]
        choices += [(f"{power // 2} < {size} <= {power}", power) for power in powers[1:]]
        choices[-1] = f"{powers[-1] // 2} < {size}" if powers[1:] else "0 == 0", powers[-1]
        return self._decide(f"power {size} {powers}", choices)

    def _bounds(self, node: ast.expr) -> Iterator[int]:
        """Yield numbers that an integer never exceeds."""
        if isinstance(node, ast.Call) and ast.unparse(node.func) == "min":
            yield from _numbers(node.args)
        for each in self.conditions:
            if each.operator in ("<", "<=", ">", ">="):
                size, bound = each.operands if "<" in each.operator else each.operands[::-1]
                if _is(size, ast.unparse(node)) and bound.operator == "const":
                    yield bound.value - ("=" not in each.operator)

    def _listed(self, text: str) -> Choices:
        """Return the values that a condition such as `D in (64, 128)` leaves."""
        for condition in self.conditions:
            sides = [each.operands for each in _alternatives(condition) if each.operator == "=="]
            values = [b.value for a, b in sides if _is(a, text) and b.operator == "const"]
            parameter = self.parameters.get(text)
            if len(values) == len(_alternatives(condition)) and not (
                parameter and parameter.optional
            ):
                return [(f"({text}) == {value}", value) for value in dict.fromkeys(values)]
        return []


def _numbers(nodes: Sequence[ast.expr]) -> list[int]:
    values = [each.value for each in nodes if isinstance(each, ast.Constant)]
    return [value for value in values if type(value) is int]


def _alternatives(condition: Expr) -> list[Expr]:
    if condition.operator != "or":
        return [condition]
    return [each for side in condition.operands for each in _alternatives(side)]


def _is(expression: Expr, text: str) -> bool:
    return "".join(expression.text.split()) == "".join(text.split())
