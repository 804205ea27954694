"""Refuses what C compiles, but reads otherwise than Python or a signature does."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING

from pyffiops.build.shim.syntax import Node
from pyffiops.build.shim.text import OWN

if TYPE_CHECKING:
    from pyffiops.build.shim.expressions import Expressions

_COMPARISONS = ("<", ">", "<=", ">=", "==", "!=")
_SIZE_OF = re.compile(rf"\bsizeof\s*(?:\(\s*{OWN}(\w+)\s*\)|{OWN}(\w+)\b(?!\s*\[))")


def refuse(translator: Expressions, root: Node) -> None:
    scope = translator.scope
    for node in root.walk():
        operator = node.operator if node.optional("operator") else ""
        if node.kind == "binary_expression":
            _check_binary(translator, node)
        _check_ownership(translator, node)
        if node.kind == "qualified_identifier" and node.text in ("std::thread", "std::jthread"):
            raise node.error("a failed check would end the process. Start threads in a function.")
        if node.field == "declarator" and node.text.startswith(OWN) and not node.children:
            raise node.error(f"{node.written} is a name of the op's. Call this variable otherwise.")
        tested = [each for each in node.children if operator in ("!", "&&", "||")]
        if node.field == "condition":
            tested = list(node.children) if node.kind == "condition_clause" else [node]
        for name in map(translator.own, tested):
            each = scope.parameters.get(name or "")
            is_sequence = name in scope.runs or (each and each.kind in ("str", "bytes"))
            if is_sequence and not (each and scope.is_optional(each)):
                raise node.error(
                    f"{name} is a pointer, and so true even if empty. Use len({name})."
                )
        sized = (
            _SIZE_OF.match(node.text) if node.kind in ("identifier", "sizeof_expression") else None
        )
        if sized and (name := sized[1] or sized[2]) in scope.pointers:
            raise node.error(
                f"{node.written} is the size of a pointer. Use size or len, and sizeof *{name}."
            )


def _check_binary(translator: Expressions, node: Node) -> None:
    sides = node.part("left"), node.part("right")
    is_comparison = node.operator in _COMPARISONS
    if any(side.kind == "binary_expression" and side.operator in _COMPARISONS for side in sides):
        if is_comparison:
            raise node.error(
                f"C does not chain comparisons, as in {node.written}. Join two with &&."
            )
        if node.operator in ("&", "|", "^"):
            raise node.error(f"in {node.written}, C compares first. Add parentheses.")
    if is_comparison and not any(map(translator.is_null, sides)):
        for name in map(translator.own, sides):
            each = translator.scope.parameters.get(name or "")
            if name in translator.scope.runs or (each and each.kind == "bytes"):
                raise node.error(
                    f"{node.written} compares addresses. Compare items, or use memcmp."
                )


def _check_ownership(translator: Expressions, node: Node) -> None:
    """Refuse what would have an object destroyed twice."""
    scope = translator.scope
    if node.kind == "delete_expression":
        function, arguments = "delete", node.children
    elif node.kind == "call_expression":
        function, arguments = node.part("function").text, node.part("arguments").children
    else:
        return
    for name in map(translator.own, arguments):
        each = scope.parameters.get(name or "")
        if each and each.class_name and scope.classes[each.class_name].destroy == function:
            raise node.error(f"pyffiops destroys {name}, also if the call fails. Leave this out.")
