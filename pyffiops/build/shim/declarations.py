"""Finds single declarations in preprocessed headers.

Only the few that a call names are parsed, so a header may be large, and may use any extension
elsewhere. Types stay text, which the compiler reads again.
"""

from __future__ import annotations

import functools
import re
from collections.abc import Iterator
from typing import NamedTuple

from pyffiops.build.shim import syntax
from pyffiops.build.shim.syntax import Node

_NAMES = ("identifier", "type_identifier", "field_identifier", "primitive_type")
_TAGGED = re.compile(r"\b(?:struct|union|enum)\b\s*\w*\s*$")
_END = re.compile(r"[;{}]")


class Layer(NamedTuple):
    """One step from a declared name towards its base type."""

    kind: str
    """`pointer`, `array` or `function`."""
    node: Node | None = None

    @property
    def size(self) -> str:
        size = self.node and self.node.optional("size")
        return size.text if size else ""


class Type(NamedTuple):
    base: Node
    qualifiers: tuple[str, ...] = ()
    layers: tuple[Layer, ...] = ()
    bits: str = ""
    """The width of a bit-field."""

    @property
    def text(self) -> str:
        inner = ""
        for layer in self.layers:
            if layer.kind == "pointer":
                inner = f"*{' '.join(_qualifiers(layer.node)) if inner else ''}{inner}"
                continue
            inner = f"({inner})" if inner.startswith("*") else inner
            assert layer.node is not None
            is_array = layer.kind == "array"
            inner += f"[{layer.size}]" if is_array else layer.node.part("parameters").text
        before = [word for word in self.qualifiers if word != "_Complex"]
        after = ["_Complex"] * ("_Complex" in self.qualifiers)
        return " ".join(" ".join((*before, self._base_text, *after, inner)).split())

    @property
    def _base_text(self) -> str:
        body = self.base.optional("body")
        if body is None:
            return self.base.text
        if self.base.optional("name"):
            return self.base.source[self.base.start : body.start]
        return "int" if self.base.kind == "enum_specifier" else "void"

    @property
    def kind(self) -> str:
        """`pointer`, `array`, `function`, `struct`, `union` or `other`, as it is written."""
        if self.layers:
            return self.layers[0].kind
        return {"struct_specifier": "struct", "union_specifier": "union"}.get(
            self.base.kind, "other"
        )

    @property
    def inner(self) -> Type:
        """What it points to, holds or returns."""
        return self._replace(layers=self.layers[1:])

    @property
    def as_parameter(self) -> Type:
        layers = self.layers[1:] if self.kind == "array" else self.layers
        is_decayed = self.kind in ("array", "function")
        return self._replace(layers=(Layer("pointer"), *layers)) if is_decayed else self


class Function(NamedTuple):
    result: Type
    parameters: tuple[Type, ...]
    is_variadic: bool


def _qualifiers(node: Node | None) -> tuple[str, ...]:
    words = (each.text for each in node.children if each.kind == "type_qualifier") if node else ()
    return tuple(word for word in words if word in ("const", "volatile", "_Complex"))


def declared(declaration: Node, declarator: Node | None) -> tuple[str, Type]:
    """Return the name, if there is one, and the type of one declarator of a declaration."""
    layers: list[Layer] = []
    while declarator is not None and declarator.kind not in _NAMES:
        kind = declarator.kind.removeprefix("abstract_").removesuffix("_declarator")
        if kind in ("pointer", "array", "function"):
            layers.insert(0, Layer(kind, declarator))
        inner = (
            each for each in declarator.children if each.kind.endswith(("declarator", *_NAMES))
        )
        declarator = (
            declarator.optional("declarator") if kind in ("array", "pointer") else next(inner, None)
        )
    name = declarator.text if declarator else ""
    return name, Type(declaration.part("type"), _qualifiers(declaration), tuple(layers))


class _Found(NamedTuple):
    type: Type
    is_typedef: bool
    is_nested: bool


def _declared_by(node: Node, is_nested: bool) -> Iterator[tuple[str, _Found]]:
    if node.kind in ("declaration", "type_definition"):
        for declarator in node.parts("declarator"):
            name, its_type = declared(node, declarator)
            yield name, _Found(its_type, node.kind == "type_definition", is_nested)


class Declarations:
    """Those of some headers, or of a call that follows them."""

    def __init__(self, text: str, outer: Declarations | None = None) -> None:
        self._source, self._outer = text, outer
        self._found: dict[str, list[_Found]] = {}
        self._may_lack_macros = False

    def read_call(self, root: Node, *, is_expanded: bool) -> None:
        """Take a call's declarations from its tree, since out of context `a * f(x)` is one too."""
        self._may_lack_macros = not is_expanded
        for name, found in (pair for node in root.walk() for pair in _declared_by(node, False)):
            self._found.setdefault(name, []).append(found)

    @functools.cached_property
    def _text(self) -> str:
        return syntax.blank_strings(self._source)

    def mentions(self, name: str) -> bool:
        return any(self._positions(name)) or bool(self._outer and self._outer.mentions(name))

    def may_declare(self, name: str) -> bool:
        """Return whether a name is known to the headers, or declared here."""
        if self._outer is None:
            return self.mentions(name)
        return self._may_lack_macros or bool(self._find(name)) or self._outer.may_declare(name)

    def is_called(self, name: str) -> bool:
        """Return whether the headers have a name before a parenthesis anywhere."""
        return self._outer.is_called(name) if self._outer else any(self._positions(name, r"\s*\("))

    def called_names(self) -> set[str]:
        own = set(re.findall(r"(\w+)\s*\(", self._text))
        return self._outer.called_names() if self._outer else own

    def _positions(self, name: str, following: str = "") -> Iterator[int]:
        if name in self._source:
            for found in re.finditer(rf"{re.escape(name)}\b{following}", self._text):
                if not re.match(r"\w", self._text[found.start() - 1 : found.start()]):
                    yield found.end()

    def _statement(self, position: int) -> str:
        """Return the declaration round a position, with any struct that it defines before that."""
        text, start = self._text, position
        while True:
            start = max(text.rfind(character, 0, start) for character in ";{}")
            if start < 0 or text[start] != "}":
                break
            opening, depth = start, 1
            while depth and opening > 0:
                opening = max(text.rfind("{", 0, opening), text.rfind("}", 0, opening), 0)
                depth += 1 if text[opening] == "}" else -1
            if not _TAGGED.search(syntax.without_attributes(text[max(opening - 400, 0) : opening])):
                break
            start = opening
        end = _END.search(text, position)
        return text[start + 1 : end.start() if end else None].rstrip().removesuffix("=") + ";"

    def _find(self, name: str) -> list[_Found]:
        if name not in self._found and self._outer is None:
            found = self._found[name] = []
            for position in self._positions(name, r"(?=\s*(?:[;,=()[]|__))"):
                if node := syntax.parse_declaration(self._statement(position)):
                    depth = self._text.count("{", 0, position) - self._text.count("}", 0, position)
                    found += [each for its, each in _declared_by(node, depth > 0) if its == name]
                if found and found[-1].is_typedef and not found[-1].is_nested:
                    break
        return self._found.get(name, [])

    def _visible(self, name: str) -> list[_Found]:
        if self._outer is None:
            return [each for each in self._find(name) if not each.is_nested]
        return self._find(name) or self._outer._visible(name)

    def is_type(self, name: str) -> bool:
        """This reads C++ too."""
        for end in self._positions(name, r"(?=\s*[;={:])"):
            start, following = end - len(name), self._text[end : end + 80].lstrip()[:1]
            keyword = "using" if following == "=" else "class|struct|enum"
            if re.search(rf"\b({keyword})\s+$", self._text[max(start - 80, 0) : start]) or (
                following == ";" and "typedef" in self._statement(start).split()[:2]
            ):
                return True
        return bool(self._outer and self._outer.is_type(name))

    def type_of(self, name: str) -> Type | None:
        return next((each.type for each in self._visible(name) if not each.is_typedef), None)

    def resolved(self, given: Type) -> Type:
        """Return a type with the typedefs replaced that hide its kind."""
        for _ in range(100):
            if given.layers or given.base.kind != "type_identifier":
                break
            named = [each.type for each in self._visible(given.base.text) if each.is_typedef]
            if not named:
                break
            qualifiers = tuple(dict.fromkeys((*given.qualifiers, *named[0].qualifiers)))
            is_own = named[0].kind == "pointer"  # then they qualify the pointer
            given = (
                named[0] if is_own else named[0]._replace(qualifiers=qualifiers, bits=given.bits)
            )
        return given

    def function(self, name: str) -> Function | None:
        """Return the prototype of a function, or of a variable that points to one."""
        found = (self._prototype(each.type) for each in self._visible(name) if not each.is_typedef)
        return next(filter(None, reversed(list(found))), None)  # cdef's, which follows the headers

    def member_function(self, name: str) -> Function | None:
        """Return the prototype that all members of this name share, if they do."""
        found = (self._outer or self)._find(name)
        members = [each.type for each in found if each.is_nested and each.type.kind != "function"]
        functions = list(filter(None, map(self._prototype, members)))
        spellings = {(*(each.text for each in f.parameters), f.is_variadic) for f in functions}
        return functions[0] if len(spellings) == 1 else None

    def _prototype(self, given: Type) -> Function | None:
        given = self.resolved(given)
        while given.kind in ("pointer", "array"):
            given = self.resolved(given.inner)
        if given.kind != "function" or (node := given.layers[0].node) is None:
            return None
        items = node.part("parameters").children
        parameters = [
            declared(each, each.optional("declarator"))[1].as_parameter
            for each in items
            if each.kind == "parameter_declaration"
        ]
        if any(each.kind == "identifier" for each in items):  # the names of an old definition
            return None
        if [each.text for each in parameters] == ["void"]:
            parameters = []
        is_variadic = any(each.kind == "variadic_parameter" for each in items)
        return Function(given.inner, tuple(parameters), is_variadic)

    def members(self, given: Type) -> list[tuple[str, Type]] | None:
        """Return those of a resolved struct or union. An anonymous one has no name."""
        body = given.base.optional("body") or self._body(given.base)
        if body is None:
            return None
        members: list[tuple[str, Type]] = []
        for field in (each for each in body.children if each.kind == "field_declaration"):
            if not field.parts("declarator") and field.part("type").optional("body"):
                members.append(declared(field, None))
            for before, part in zip(field.children, field.children[1:], strict=False):
                if part.field == "declarator":
                    members.append(declared(field, part))
                elif part.kind == "bitfield_clause" and before.field == "declarator":
                    members[-1] = (
                        members[-1][0],
                        members[-1][1]._replace(bits=part.children[0].text),
                    )
        return members

    def _body(self, specifier: Node) -> Node | None:
        name = specifier.part("name").text
        for end in self._positions(name, r"\s*\{"):
            if _TAGGED.search(syntax.without_attributes(self._text[max(end - 400, 0) : end - 1])):
                body = self._text[end - 1 : syntax.closing(self._text, end - 1, "{}")]
                node = syntax.parse_declaration(f"struct {body} s;")
                return node.part("type").optional("body") if node else None
        return self._outer._body(specifier) if self._outer else None
