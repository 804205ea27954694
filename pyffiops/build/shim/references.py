"""Passes the op's numbers by reference, as in `f(&N, &info)`."""

from __future__ import annotations

import contextlib
from typing import TYPE_CHECKING

from pyffiops.build.shim.code import Code, Passed, Target, code
from pyffiops.build.shim.reading import index_of
from pyffiops.build.shim.syntax import Node
from pyffiops.build.shim.text import literal

if TYPE_CHECKING:
    from pyffiops.build.shim.expressions import Expressions


def address_in_run(translator: Expressions, item: Node) -> Code:
    return code(
        "(", translator.exact(item.part("argument")), " + (", translator.visit(index_of(item)), "))"
    )


def through_copy(
    translator: Expressions, node: Node, c_type: str, target: Target, place: str, *, is_const: bool
) -> Passed:
    """Pass a number by reference. What the function stores becomes an output's value.

    A library may keep the address, so the copy lasts for the whole call.
    """
    each, memory = (
        translator.scope.parameters.get(translator.own(node) or ""),
        translator.scope.lend(),
    )
    is_optional = each and not each.array and translator.scope.is_optional(each)
    is_written = each and not translator.scope.is_read_only(each) and not is_const
    address = f"({c_type} *)&{memory}"
    if each and is_written:
        variable = translator.place(node).run
        is_own = f"PFO_HAS_TYPE_({variable}, {c_type})"
        address = f"({c_type} *)({is_own} ? (void *)&{variable} : &{memory})"
    with translator.uncertain() if is_optional else contextlib.nullcontext():
        before = f"(void)(*{address} = {translator.give(node, target).run})"
    if each and is_written:
        words = literal(f"what {place} holds"), literal(f"which does not fit {each.name}")
        stored = translator.dialect.apply("PFO_STORE_", [code(f"*{address}")], variable, *words)
        translator.scope.require_returned(memory, each.name, place)
        return Passed(
            code(address), before, f"{variable} = {stored.run}, pfo_take_back_(&{memory})"
        )
    if each and is_optional:
        present = translator.scope.present(each)
        return Passed(code(f"({present} ? {address} : NULL)"), f"({present} ? {before} : (void)0)")
    return Passed(code(address), before)
