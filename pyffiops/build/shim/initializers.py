"""Matches the items between braces with the members that they fill, as C does."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple

from pyffiops.build.shim import built_ins
from pyffiops.build.shim.code import Code, code, listed
from pyffiops.build.shim.declarations import Type
from pyffiops.build.shim.syntax import Node

if TYPE_CHECKING:
    from pyffiops.build.shim.in_c import C

_AGGREGATES = ("array", "struct", "union")
_MAY_BE_STRUCTS = {"identifier", "call_expression", "compound_literal_expression"}
_MAY_BE_STRUCTS |= {"field_expression", "pointer_expression", "subscript_expression"}


class _Member(NamedTuple):
    type: Type
    name: str


def write(dialect: C, whole: Type, node: Node, name: str) -> Code:
    if node.written.replace(" ", "") in ("{0}", "{}"):
        return code(node.text)
    items, rest = [], _parts(dialect, _Member(whole, name), node)
    for item in node.children:
        designators = ""
        if item.kind == "initializer_pair":
            rest = iter([_Member(whole, name)])
            for designator in item.parts("designator"):
                start = designator.children[0].text
                rest = itertools.chain(_parts(dialect, _next(rest, item), item, start), rest)
            designators, item = (
                item.source[item.start : item.part("value").start],
                item.part("value"),
            )
        member = _next(rest, item)
        if item.kind == "initializer_list":
            items.append(code(designators, write(dialect, member.type, item, member.name)))
            continue
        while _lacks_braces(dialect, item, member.type):
            rest = itertools.chain(_parts(dialect, member, item, is_unbraced=True), rest)
            member = _next(rest, item)
        items.append(code(designators, dialect.give_as(item, member.type, member.name)))
    return code("{", listed(items), "}")


def _next(members: Iterator[_Member], item: Node) -> _Member:
    member = next(members, None)
    if member is None:
        raise item.error(f"{item.written} has no member or element to fill.")
    return member


def _lacks_braces(dialect: C, item: Node, wanted: Type) -> bool:
    """Return whether an item fills only the first part of an array, a struct or a union."""
    resolved, translator, inner = dialect.declared.resolved(wanted), dialect.translator, item.bare
    if resolved.kind not in _AGGREGATES:
        return False
    if resolved.kind == "array":
        return (
            "string" not in inner.kind or dialect.declared.resolved(resolved.inner).kind != "other"
        )
    if (
        translator.own(inner)
        or built_ins.name_of(translator, inner)
        or inner.kind not in _MAY_BE_STRUCTS
    ):
        return True
    # Only the compiler knows this item's type, so it is asked to confirm that it is the whole.
    is_whole = f"PFO_IS_(((void)0, {translator.exact(inner).type}), __typeof__({wanted.text}))"
    if wanted.text != "void":
        dialect.require(is_whole, "the items of a nested struct need braces of their own.")
    return False


def _parts(
    dialect: C, whole: _Member, node: Node, start: str | None = None, *, is_unbraced: bool = False
) -> Iterator[_Member]:
    """Yield what successive items fill, from the part that a designator names."""
    resolved = dialect.declared.resolved(whole.type)
    if resolved.kind == "array":
        element, size = _Member(resolved.inner, f"an item of {whole.name}"), resolved.layers[0].size
        if size.isdecimal() and (start or "0").isdecimal():
            return itertools.repeat(element, int(size) - int(start or 0))
        if is_unbraced:
            raise node.error(f"the items of {whole.name} need braces of their own.")
        return itertools.repeat(element)
    if resolved.kind not in _AGGREGATES:
        return iter([whole])
    members = dialect.declared.members(resolved)
    if members is None:
        raise node.error(
            f"the members of {whole.type.text} cannot be read. Assign them one by one."
        )
    parts = [_Member(its_type, name or whole.name) for name, its_type in members]
    count = 1 if resolved.kind == "union" else len(parts)
    for index, (name, its_type) in enumerate(members):
        if start in (None, name):
            return iter(parts[index : index + count])
        if not name and start in (each[0] for each in dialect.declared.members(its_type) or ()):
            inner = _parts(dialect, parts[index], node, start)
            return itertools.chain(inner, parts[index + 1 : index + count])
    raise node.error(f"{whole.type.text} has no member {start}.")
