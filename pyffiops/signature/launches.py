"""Reads the expressions of a GPU launch, which are those of its op's signature.

A kernel is given only its slots, so each name of an axis is replaced by where in them it is found.
"""

from __future__ import annotations

import ast
import functools
from collections.abc import Callable, Iterable

from pyffiops.signature.expressions import ExpressionReader
from pyffiops.signature.model import MAX_NESTING, Expr, Parameter, Signature, SignatureError
from pyffiops.signature.source import Piece

_END = 2**63 - 1
_BINDERS = {"axis": "int", "run": "list[int]"}


class _Reader(ExpressionReader):
    def value(self, node: ast.expr) -> Expr:
        is_negation = isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.Not)
        if is_negation or isinstance(node, (ast.Compare, ast.BoolOp)) or self._kind(node) == "bool":
            return self.truth(node, 0)
        return self._any(node, 0)

    def _any(self, node: ast.expr, depth: int) -> Expr:
        """Unlike an axis, an argument may choose between floats."""
        if not isinstance(node, ast.IfExp) or depth > MAX_NESTING:
            return super()._any(node, depth)
        sides = [self._any(each, depth + 1) for each in (node.body, node.orelse)]
        if sides[0].is_run != sides[1].is_run:
            raise self.piece.error(node, "`if` chooses between two numbers, or two groups of axes")
        if any(each.is_float for each in sides):
            sides = [Expr("*", (each, Expr("number", (), 1.0))) for each in sides]
        return self._make(node, "if", self.truth(node.test, depth + 1), *sides)

    def _call(self, node: ast.Call, depth: int) -> Expr:
        if getattr(node.func, "id", "") == "next_power_of_2" and len(node.args) == 1:
            return _power_of_two(self.integer(node.args[0], depth), 0, 62)
        return super()._call(node, depth)


def _integer(value: int) -> Expr:
    return Expr("const", (), value)


def _power_of_two(size: Expr, least: int, most: int) -> Expr:
    """Search the exponents from `least` to `most`."""
    if least == most:
        return _integer(1 << least)
    middle = (least + most) // 2
    halves = _power_of_two(size, least, middle), _power_of_two(size, middle + 1, most)
    return Expr("if", (Expr("<=", (size, _integer(1 << middle))), *halves))


class Scope:
    """The names that the launches of an op may use."""

    def __init__(self, signature: Signature, scratch: Iterable[str]) -> None:
        self.signature = signature
        self.kinds = {each.name: each.kind for each in signature.slots}
        self.kinds |= dict.fromkeys(scratch, "array")
        self.slots = {name: number for number, name in enumerate(self.kinds)}
        self._optional = {each.name for each in signature.slots if each.optional}
        shapes = (shape for p in signature.parameters if p.array for shape in p.array.shapes)
        self._runs = {axis.value for shape in shapes for axis in shape if axis.operator == "run"}
        self._runs |= {name for name, kind in self.kinds.items() if kind == "list[int]"}

    def read(self, text: str) -> Expr:
        """Return a number, a truth or a run whose only names are those of slots."""
        piece = Piece(text, 0, len(text), "(", ")")
        assert isinstance(piece.statement, ast.Expr)
        found = _Reader(piece, self._runs, self.kinds).value(piece.statement.value)
        # Those that are always there, in one form, come first, since then no other is needed.
        sources = sorted(
            self.signature.parameters,
            key=lambda p: (bool(p.number), p.optional, bool(p.array and p.array.forms)),
        )
        try:
            return self._resolved(found, sources)
        except _Unbound as error:
            raise SignatureError(self._lack(error.leaf), text, error.leaf.position) from None

    def _lack(self, leaf: Expr) -> str:
        if kind := self.kinds.get(leaf.value):
            wanted = "a number" if leaf.operator == "axis" else "a list of axes"
            return f"{wanted} is needed here, but {leaf.value} is of the kind {kind}"
        return (
            f"{leaf.value} is no parameter of the op, nor an axis of one of its single arrays. A "
            "launch cannot use the macros and constants of the kernel's source"
        )

    def _resolved(self, whole: Expr, sources: list[Parameter], size: Expr | None = None) -> Expr:
        if whole.operator == "size" and size:
            return size
        if whole.operator in ("axis", "run"):
            if (found := self._value(whole, sources)) is None:
                raise _Unbound(whole)
            return found
        whole = whole._replace(
            operands=tuple(self._resolved(e, sources, size) for e in whole.operands)
        )
        if whole.operator != "stride":
            return whole
        # An array with no elements has no strides, but its kernel may still have work to do.
        has_elements = Expr("prod", (Expr("shape", (), whole.value),))
        if whole.value in self._optional:
            has_elements = Expr("and", (Expr("present", (), whole.value), has_elements))
        return Expr("if", (has_elements, whole, _integer(0)))

    def _value(self, leaf: Expr, sources: list[Parameter], start: int = 0) -> Expr | None:
        """Return a name's value, from the first parameter from `start` on that gives it one."""
        for index, parameter in enumerate(sources[start:], start):
            otherwise = functools.partial(self._value, leaf, sources, index + 1)
            found = None
            if parameter.name == leaf.value:
                found = leaf if parameter.kind == _BINDERS[leaf.operator] else None
            elif parameter.array and parameter.kind == "array":
                found = self._in_array(leaf, parameter, sources, otherwise)
            if found and parameter.optional and (other := otherwise()):
                return Expr("if", (Expr("present", (), parameter.name), found, other))
            if found:
                return found
        return None

    def _in_array(
        self,
        leaf: Expr,
        parameter: Parameter,
        sources: list[Parameter],
        otherwise: Callable[[], Expr | None],
    ) -> Expr | None:
        assert parameter.array
        forms = range(len(parameter.array.shapes))
        values = [self._in_form(leaf, parameter, form, sources) for form in forms]
        if len(values) == 1 or not any(values):
            return values[0]
        missing = Expr("index" if leaf.operator == "axis" else "drop", (Expr("tuple"), _integer(0)))
        *first, found = (value or otherwise() or missing for value in values)
        others, choices = (
            [each for each in sources if each is not parameter],
            [parameter.array.axes[0]],
        )
        while len(choices) < len(first):
            choices.append(choices[-1].operands[2])
        for choice, value in zip(reversed(choices), reversed(first), strict=True):
            found = Expr("if", (self._resolved(choice.operands[0], others), value, found))
        return found

    def _in_form(
        self, leaf: Expr, parameter: Parameter, form: int, sources: list[Parameter]
    ) -> Expr | None:
        assert parameter.array
        axes, shape = parameter.array.shapes[form], Expr("shape", (), parameter.name)
        solved = {each[:4]: each[4] for each in self.signature.solutions}
        for place, axis in enumerate(axes):
            is_after_run = any(each.is_run for each in axes[:place])
            size = Expr("index", (shape, _integer(place - len(axes) * is_after_run)))
            if leaf.operator == "run":
                bounds = _integer(place), _integer(place + 1 - len(axes) or _END)
                if (axis.operator, axis.value) == ("run", leaf.value):
                    return shape if len(axes) == 1 else Expr("slice", (shape, *bounds))
            elif (binder := axis.binder()) and binder[0] == leaf.value:
                return size if binder[1] == 1 else Expr("//", (size, _integer(binder[1])))
            elif inverse := solved.get((leaf.value, parameter.name, form, place)):
                return self._resolved(inverse, sources, size)
        return None


class _Unbound(Exception):
    def __init__(self, leaf: Expr) -> None:
        self.leaf = leaf
