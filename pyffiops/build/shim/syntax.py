"""Parses C and C++ with tree-sitter.

That parser knows no declarations and few extensions. So it reads a copy of the text, of the same
length, in which what it would misread is masked. Nodes give the true text.
"""

from __future__ import annotations

import importlib.util
import re
from collections.abc import Callable, Iterator
from typing import NamedTuple

from pyffiops.build.shim import grammar
from pyffiops.build.shim.text import STRING, CallError, as_written, lines_at
from pyffiops.errors import BuildError

_STRINGS = re.compile(STRING)
_NOT_EVALUATED = re.compile(
    r"\b(?:sizeof|_Alignof|alignof|__alignof__|offsetof|__builtin_offsetof|typeof|__typeof|"
    r"__typeof__|decltype|__builtin_types_compatible_p|_Static_assert|static_assert|_Generic)\s*\("
)
_ATTRIBUTE = re.compile(
    r"\b(?:__attribute__|__attribute|__declspec|__asm__|__asm|__pragma|_Alignas)\s*\("
)
_IGNORED = re.compile(
    r"\b(?:__extension__|__restrict|__restrict__|__cdecl|__stdcall|__fastcall|__vectorcall|"
    r"__device__|__host__|_Nullable|_Nonnull|_Null_unspecified|__inline|__inline__|__forceinline|"
    r"_Noreturn|__ptr64|__unaligned)\b"
)
_MAY_BE_CAST = re.compile(
    r"\(\s*((?:\w*\s*::\s*)*([A-Za-z_]\w*)\s*)\)(?=\s*(?!&&|\+\+|--)([-+*&(]))"
)
_NOT_A_TYPE = re.compile(r"\(\s*([A-Za-z_]\w*)\s*[([]")
_KEYWORD_TYPES = ("primitive_type", "sized_type_specifier")


class Node(NamedTuple):
    kind: str
    field: str
    """What it is to its parent."""
    start: int
    end: int
    source: str
    children: tuple[Node, ...]
    """Without punctuation and keywords, but with the operator."""

    @property
    def text(self) -> str:
        return self.source[self.start : self.end]

    @property
    def written(self) -> str:
        return as_written(self.text)

    @property
    def lines(self) -> range:
        return lines_at(self.source, self.start, self.end)

    @property
    def operator(self) -> str:
        return self.part("operator").text

    @property
    def bare(self) -> Node:
        """The expression inside any parentheses."""
        return self.children[0].bare if self.kind == "parenthesized_expression" else self

    def parts(self, field: str) -> list[Node]:
        return [child for child in self.children if child.field == field]

    def part(self, field: str) -> Node:
        return self.parts(field)[0]

    def optional(self, field: str) -> Node | None:
        return next(iter(self.parts(field)), None)

    def walk(self) -> Iterator[Node]:
        yield self
        for child in self.children:
            yield from child.walk()

    def error(self, reason: str) -> CallError:
        return CallError(reason, self.lines)


def _parse(masked: str, is_cxx: bool) -> tuple[grammar.Tree, int | None]:
    if is_cxx and not importlib.util.find_spec("tree_sitter_cpp"):
        raise BuildError(
            "wrapped calls in C++ need the package tree-sitter-cpp, which cannot be installed in a "
            "free-threaded Python. Build the plugin with a Python that has it. Any Python can then "
            "register the library."
        )
    return grammar.parse(masked, "cpp" if is_cxx else "c")


def _convert(tree: grammar.Tree, source: str, offset: int) -> Node:
    kind, field, start, end, parts = tree
    children = tuple(_convert(part, source, offset) for part in parts)
    start, end = start - offset, end - offset
    is_masked_name = kind == "number_literal" and source[start:end].isidentifier()
    return Node("identifier" if is_masked_name else kind, field, start, end, source, children)


def closing(text: str, start: int, brackets: str = "()") -> int:
    """Return the position after the bracket that closes the one at `start`."""
    depth = 0
    for found in re.compile(f"[{re.escape(brackets)}]").finditer(text, start):
        depth += 1 if found[0] == brackets[0] else -1
        if not depth:
            return found.end()
    return len(text)


def _fill(text: str, opening: re.Pattern[str], filler: str) -> str:
    while found := opening.search(text):
        end = closing(text, found.end() - 1)
        text = text[: found.start()] + filler * (end - found.start()) + text[end:]
    return text


def blank_strings(text: str) -> str:
    def blank(found: re.Match[str]) -> str:
        quote = found[0][-1]
        return quote + "_" * (len(found[0]) - 2) + quote

    return _STRINGS.sub(blank, text)


def without_attributes(text: str) -> str:
    return _IGNORED.sub(lambda found: " " * len(found[0]), _fill(text, _ATTRIBUTE, " "))


def _masked(text: str) -> str:
    text = re.sub(r"[^\0-\x7f]", "_", blank_strings(text))
    text = _IGNORED.sub(lambda found: " " * len(found[0]), _fill(text, _NOT_EVALUATED, "_"))
    return re.sub(r"\b_Complex\b", "volatile", text)


def parse_declaration(text: str) -> Node | None:
    """Return a declaration from a C header, if it is one."""
    text = without_attributes(text)
    root = _convert(_parse(_masked(text), is_cxx=False)[0], text, 0)
    is_sound = root.children and not any(node.kind == "ERROR" for node in root.walk())
    return root.children[0] if is_sound else None


def declared_names(root: Node) -> set[str]:
    """Return the names of a call's variables."""
    return {
        node.text
        for node in root.walk()
        if node.field == "declarator" and node.kind == "identifier"
    }


def is_block(text: str) -> bool:
    return text.lstrip().startswith("{")


def parse_call(text: str, is_cxx: bool, is_type: Callable[[str], bool]) -> Node:
    """Return a block, or an expression."""
    if _MAY_BE_CAST.search(text):
        variables = declared_names(_parse_body(text, is_cxx, lambda _: False)[0])
        is_named_type, is_type = is_type, lambda name: name not in variables and is_named_type(name)
    for found in reversed(list(_MAY_BE_CAST.finditer(_masked(text)))):
        if is_type(found[2]):  # make room to mask it as `int`
            text = f"{text[: found.end(1)]}  {text[found.end(1) :]}"
    root, fault = _parse_body(text, is_cxx, is_type)
    if fault is not None and is_cxx and (again := _with_assignments_enclosed(text)) != text:
        text, (root, fault) = again, _parse_body(again, is_cxx, is_type)
    if fault is not None:
        position = min(max(fault, 0), len(text.rstrip()) - 1)
        near = as_written(text[position:].partition("\n")[0])
        raise CallError(f"syntax error at `{near:.40}`.", lines_at(text, position, position))
    statements = root.children[0].part("body").children
    if len(statements) != 1 or not (is_block(text) or statements[0].children):
        raise CallError("it is neither one expression nor one block in braces.")
    return statements[0] if is_block(text) else statements[0].children[0]


def _parse_body(text: str, is_cxx: bool, is_type: Callable[[str], bool]) -> tuple[Node, int | None]:
    """Return a function that holds the text, and the position of its first error."""
    masked = _masked(text)
    if is_cxx:
        masked = re.sub(r"<<<([^;]*?)>>>(?=\s*\()", r"(  \1  )", masked)
    for found in _MAY_BE_CAST.finditer(masked):
        if not is_type(found[2]):
            continue
        (start, end), operator = found.span(1), found.start(3)
        masked = masked[:start] + "int".ljust(end - start) + masked[end:]
        if found[3] != "(":  # an operator that can only be unary makes it a cast
            masked = f"{masked[:operator]}!{masked[operator + 1 :]}"
    head, tail = "void f() {", "}"
    if not is_block(text):
        head, tail = f"{head} return ", "}" if text.rstrip().endswith(";") else ";}"
    while True:
        tree, fault = _parse(head + masked + tail, is_cxx)
        root = _convert(tree, text, len(head))
        if (again := _remasked(root, masked, is_cxx, is_type)) == masked:
            return root, None if fault is None else fault - len(head)
        masked = again


def _remasked(root: Node, masked: str, is_cxx: bool, is_type: Callable[[str], bool]) -> str:
    """Mend readings that the grammar allows, and that no call means."""
    characters = list(masked)
    for node in root.walk():
        if node.kind == "declaration" and is_cxx:  # `Matrix a(m, n);` declares no function
            for declarator in node.parts("declarator"):
                if declarator.kind == "function_declarator" and (
                    declarator.part("declarator").kind == "identifier"
                    and (arguments := declarator.part("parameters")).children
                ):
                    characters[arguments.start], characters[arguments.end - 1] = "{", "}"
        elif node.kind == "template_argument_list" and any(  # `a < b && c > (d)` is no template
            each.kind == "binary_expression" and each.operator in ("&&", "||")
            for each in node.children
        ):
            characters[node.start] = ">"
        elif node.kind == "cast_expression":  # `(f(x)) - y` and `(a[i]) * b` are no casts
            found = _NOT_A_TYPE.match(masked, node.start)
            is_keyword = node.part("type").part("type").kind in _KEYWORD_TYPES
            if found and not is_keyword and not is_type(found[1]):
                characters[found.start(1) : found.end(1)] = "0" * len(found[1])
    return "".join(characters)


def _with_assignments_enclosed(text: str) -> str:
    """Turn `(a = 1, b)` into `((a = 1), b)`, which alone the grammar of C++ reads."""
    groups: list[tuple[bool, list[int], bool]] = []
    inserted: list[tuple[int, str]] = []
    for token in re.finditer(r"(\w\s*)?[([{]|[)\]},]|(?:<<|>>|(?<![=!<>]))=(?!=)", _masked(text)):
        if token[0][-1] in "([{":
            groups.append((token[0] == "(", [token.end()], False))
        elif groups and token[0][-1] == "=":
            groups[-1] = (*groups[-1][:2], True)
        elif groups:
            is_plain, starts, assigns = groups.pop()
            if is_plain and assigns and (token[0] == "," or len(starts) > 1):
                inserted += [(starts[-1], "("), (token.start(), ")")]
            groups += [(is_plain, [*starts, token.end()], False)] * (token[0] == ",")
    for position, bracket in sorted(inserted, reverse=True):
        text = text[:position] + bracket + text[position:]
    return text
