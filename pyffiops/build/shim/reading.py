"""Tells from its syntax what a piece of a call is: an array of the op's, a null pointer, a size."""

from __future__ import annotations

import re

from pyffiops.build.shim import built_ins
from pyffiops.build.shim.declarations import Declarations
from pyffiops.build.shim.scope import Pointer, Scope
from pyffiops.build.shim.syntax import Node
from pyffiops.build.shim.text import OWN, names_in

OPERATIONS = ("binary_expression", "unary_expression", "conditional_expression", "comma_expression")
_HAS_EFFECTS = ("call_expression", "assignment_expression", "update_expression")
_PLAIN_PARTS = {"number_literal", "parenthesized_expression", "argument_list", "cast_expression"}
_PLAIN_PARTS |= {"binary_expression", "unary_expression", "conditional_expression"}
_PLAIN_PARTS |= {"subscript_expression", "subscript_argument_list", "type_descriptor"}


class Reader:
    def __init__(self, scope: Scope, declared: Declarations, is_cxx: bool) -> None:
        self.scope, self.declared, self.is_cxx = scope, declared, is_cxx
        self.locals: set[str] = set()

    def own(self, node: Node) -> str | None:
        """Return the op's name that an expression is, if it is one."""
        node = node.bare
        is_own = node.kind == "identifier" and node.text.startswith(OWN)
        return node.text.removeprefix(OWN) if is_own else None

    def pointer(self, node: Node) -> Pointer | None:
        """Return the array, string or run into which an expression plainly points."""
        node = node.bare
        if node.kind == "binary_expression" and node.operator in ("+", "-"):
            left, right = map(self.pointer, (node.part("left"), node.part("right")))
            if node.operator == "+":
                return left or right
            subtracted = self.declared.type_of(node.part("right").bare.text)
            is_distance = right or (subtracted and subtracted.kind in ("pointer", "array"))
            return None if is_distance else left
        if node.kind == "pointer_expression" and node.operator == "&":
            inner = node.part("argument").bare
            is_element = inner.kind == "subscript_expression" and not self.referred(node)
            return self.pointer(inner.part("argument")) if is_element else None
        if built_ins.name_of(self, node) == "allocate" and node.part("arguments").children:
            return self.pointer(node.part("arguments").children[0])
        return self.scope.pointers.get(self.own(node) or "")

    def referred(self, node: Node) -> Node | None:
        """Return what follows a `&` that passes a copy, since it has no address of its own."""
        node = node.bare
        if node.kind != "pointer_expression" or node.operator != "&":
            return None
        inner = node.part("argument").bare
        if name := self.own(inner):
            return None if name in self.scope.made else inner
        if inner.kind == "subscript_expression":
            return inner if self.own(inner.part("argument")) in self.scope.runs else None
        is_value = inner.kind in (
            *OPERATIONS,
            "call_expression",
            "cast_expression",
            "true",
            "false",
        )
        if inner.kind == "call_expression" and self.is_cxx:  # it may return a reference
            is_value = built_ins.name_of(self, inner) is not None
        return inner if is_value or inner.kind in ("number_literal", "char_literal") else None

    def is_null(self, node: Node) -> bool:
        """A null pointer constant would stop being one in a variable."""
        is_named = re.fullmatch(r"0|nullptr|__null|[A-Z_]*NULL[A-Z_]*", node.bare.text)
        return bool(is_named) and node.bare.text not in self.locals

    def is_literal(self, node: Node) -> bool:
        return node.bare.kind in ("number_literal", "char_literal") and "-" not in node.text

    def has_effects(self, node: Node) -> bool:
        return any(e.kind in _HAS_EFFECTS and not self.is_known_early(e) for e in node.walk())

    def is_known_early(self, node: Node) -> bool:
        """Return whether an expression has only the op's numbers and sizes in it."""
        if name := built_ins.name_of(self, node):
            arguments = node.part("arguments").children
            if name in built_ins.OF_LAYOUT and arguments:
                subject = self.scope.parameters.get(self.own(arguments[0]) or "")
                is_late = subject and (
                    subject.name not in self.scope.slots or self.scope.is_allocated(subject)
                )
                return not is_late and all(map(self.is_known_early, arguments[1:]))
            return name in built_ins.OF_NUMBERS and all(map(self.is_known_early, arguments))
        if name := self.own(node):
            each = self.scope.parameters.get(name)
            is_input = each is None or self.scope.is_read_only(each)
            return name in self.scope.runs or (self.scope.is_number(name) and is_input)
        if node.field == "operator" or node.kind in ("primitive_type", "true", "false"):
            return True
        return node.kind in _PLAIN_PARTS and all(map(self.is_known_early, node.children))

    def uses_locals(self, text: str) -> bool:
        return any(name in self.locals or name.startswith("pfo_value_") for name in names_in(text))


def index_of(subscript: Node) -> Node:
    return subscript.optional("index") or subscript.part("indices").children[0]
