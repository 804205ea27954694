"""Reads the types that `|` and `if` join.

Both give a list of alternatives, each with the condition under which it applies. Those that are
arrays become the forms of one array. `None` makes that array optional or switched, and a number
may stand in its place.
"""

from __future__ import annotations

import ast
import copy
import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from pyffiops.signature import hints, types
from pyffiops.signature.expressions import ExpressionReader
from pyffiops.signature.model import MAX_FORMS, ArrayType, Expr, Form, Parameter, fits_rank


class _Alternative(NamedTuple):
    condition: Expr | None
    node: ast.expr


def read(reader: ExpressionReader, parameter: Parameter, node: ast.expr) -> Parameter:
    """Return the parameter with the details of its type."""
    found = list(itertools.islice(_split(reader, node, []), MAX_FORMS + 1))
    if len(found) > MAX_FORMS:
        raise reader.piece.error(node, f"a type has at most {MAX_FORMS} alternatives")
    present = [each for each in found if not types.is_none(each.node)]
    if not present:
        raise reader.piece.error(node, "a type needs an alternative that is not None")
    if len(present) < len(found):
        parameter = parameter._replace(optional=True, switch=_switch(reader, node, found))
    kinds = [types.kind_of(each.node) for each in present]
    numbers = [each for each in present if types.kind_of(each.node) in types.NUMBERS]
    if len(numbers) == 1 and set(kinds) - set(types.NUMBERS) == {"array"}:
        if any(each.condition for each in found):
            reason = "`if` chooses among arrays. For a number or an array, write int | int32[N]"
            raise reader.piece.error(node, reason)
        present.remove(numbers[0])
        parameter = parameter._replace(number=types.kind_of(numbers[0].node))
        kinds = ["array"]
    if len(present) > 1 and set(kinds) not in ({"array"}, {"list[array]"}):
        reason = "the alternatives of a type are arrays, None, and one int, float or bool"
        raise reader.piece.error(node, reason + hints.for_union(kinds))
    details = [types.details(reader, kinds[0], each.node) for each in present]
    parameter = parameter._replace(kind=kinds[0], **details[0])
    if len(present) > 1:
        array = _merge(reader, parameter.name, present, [each["array"] for each in details])
        parameter = parameter._replace(array=array)
    if parameter.number and parameter.array and (parameter.array.mutable or parameter.array.seed):
        raise reader.piece.error(node, "a number cannot stand for a Mut array or a Seed")
    return parameter


def _split(reader: ExpressionReader, node: ast.expr, truths: list[Expr]) -> Iterator[_Alternative]:
    """`Mut[X | Y]` gives `Mut[X]` and `Mut[Y]`. Conditions that differ exclude each other."""
    wrappers, inner = types.unwrapped(reader, node)
    if isinstance(inner, ast.IfExp):
        truth = reader.truth(inner.test, 1)
        denial = Expr("not", (truth,), None, f"not ({truth.text})", truth.position)
        parts = [(inner.body, [*truths, truth]), (inner.orelse, [*truths, denial])]
    elif isinstance(inner, ast.BinOp) and isinstance(inner.op, ast.BitOr):
        parts = [(inner.left, truths), (inner.right, truths)]
        if any(isinstance(types.unwrapped(reader, part)[1], ast.IfExp) for part, _ in parts):
            reason = "`if` stands outside a union, as in (X | Y) if CONDITION else Z"
            raise reader.piece.error(inner, reason)
    else:
        yield _Alternative(_joined("and", truths) if truths else None, node)
        return
    for part, needed in parts:
        for wrapper in reversed(wrappers):
            if types.is_none(part):
                raise reader.piece.error(part, "None stands outside, as in Mut[T[N]] | None")
            outer = copy.copy(wrapper)
            outer.slice = part
            part = outer
        yield from _split(reader, part, needed)


def _joined(word: str, truths: Sequence[Expr]) -> Expr:
    first, *others = truths
    if not others:
        return first
    rest = _joined(word, others)
    return Expr(word, (first, rest), None, f"({first.text}) {word} ({rest.text})", first.position)


def _switch(reader: ExpressionReader, node: ast.expr, found: list[_Alternative]) -> Expr | None:
    """Return the condition under which it is not None, unless that is the caller's choice."""
    conditions = dict.fromkeys(each.condition for each in found if not types.is_none(each.node))
    absences = {each.condition for each in found if types.is_none(each.node)}
    if absences == {None}:
        return None
    if absences.intersection(conditions):
        reason = "`| None` belongs to the whole type. Add brackets: (X if CONDITION else Y) | None"
        raise reader.piece.error(node, reason)
    return _joined("or", [each for each in conditions if each])


def _merge(
    reader: ExpressionReader, name: str, found: list[_Alternative], arrays: list[ArrayType]
) -> ArrayType:
    first = arrays[0]
    forms: list[Form] = []
    for (condition, node), array in zip(found, arrays, strict=True):
        if (array.dtype, array.derived) != (first.dtype, first.derived):
            raise reader.piece.error(
                node,
                "the forms of an array have one dtype. Write a dtype variable, which an input "
                "binds, or a parameter such as dtype: type[Q]",
            )
        if array._replace(axes=()) != first._replace(axes=()):
            reason = "the forms of an array have the same modifiers, as in Mut[T[N] | T[M, N]]"
            raise reader.piece.error(node, reason)
        if any(c == condition and _ranks_meet(axes, array.axes) for c, axes in forms):
            raise reader.piece.error(
                node,
                "the forms of a union differ in their number of axes. Write X if CONDITION else Y, "
                "or name the axis that differs, as in T[N, C] with `where C in (3, 4)`",
            )
        forms.append((condition, array.axes))
    return with_forms(first, name, forms)


def _fixed(axes: tuple[Expr, ...]) -> int:
    return sum(not axis.is_run for axis in axes)


def _ranks_meet(one: tuple[Expr, ...], other: tuple[Expr, ...]) -> bool:
    return fits_rank(one, _fixed(other)) or fits_rank(other, _fixed(one))


def with_forms(array: ArrayType, name: str, forms: Sequence[Form]) -> ArrayType:
    """Return an array with these forms, whose `axes` say the same as one expression."""
    whole = Expr("tuple", forms[-1][1])
    for condition, axes in reversed(forms[:-1]):
        truths = [condition] if condition else []
        if sum(other == condition for other, _ in forms) > 1:
            sides = Expr("len", (Expr("shape", (), name),)), Expr("const", (), _fixed(axes))
            truths.append(Expr("==" if _fixed(axes) == len(axes) else ">=", sides))
        whole = Expr("if", (_joined("and", truths), Expr("tuple", axes), whole))
    position = next((axis.position for _, axes in forms for axis in axes), 0)
    whole = whole._replace(text=f"the forms of {name}", position=position)
    return array._replace(axes=(whole,), forms=tuple(forms))
