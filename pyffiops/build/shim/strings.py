"""Strings in a wrapped call: comparing them, returning them, and the format of `fail`."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import TYPE_CHECKING

from pyffiops.build.shim.code import Code, code, listed
from pyffiops.build.shim.syntax import Node
from pyffiops.build.shim.text import OWN
from pyffiops.signature import Parameter

if TYPE_CHECKING:
    from pyffiops.build.shim.expressions import Expressions

_CONVERSION = re.compile(r"%([-+ #0]*(?:\*|\d*)(?:\.(?:\*|\d*))?)(?:hh|ll|[hljztL])?(.?)")
_AS = {
    **dict.fromkeys("diu", (".0Lf", "(long double)")),
    **{letter: (f"ll{letter}", "(unsigned long long)") for letter in "oxX"},
    **{letter: (letter, "(double)") for letter in "aAeEfFgG"},
    "c": ("c", "(int)"),
    "p": ("p", "(const void *)"),
    "s": ("s", "PFO_STRING_"),
}
_STATUSES = ("PFO_VALUE_ERROR", "PFO_RUNTIME_ERROR", "PFO_MEMORY_ERROR")


def comparison(translator: Expressions, node: Node) -> Code | None:
    """Return a comparison by content, if either side is plainly a string."""
    sides = [node.part("left").bare, node.part("right").bare]
    if any(map(translator.is_null, sides)):
        return None
    named = [translator.scope.parameters.get(translator.own(side) or "") for side in sides]
    if not any("string" in side.kind for side in sides) and not any(
        each and each.kind == "str" for each in named
    ):
        return None
    is_position = any(
        translator.uses_locals(side.text) or side.kind == "binary_expression" for side in sides
    )
    if (
        is_position
        and node.operator not in ("==", "!=")
        and not any("string" in side.kind for side in sides)
    ):
        return None  # as in `while (end > text)`
    values = []
    for side, each, other in zip(sides, named, reversed(named), strict=True):
        if each and each.kind != "str":
            advice = f" Use memcmp and len({each.name})." if each.kind == "bytes" else ""
            raise node.error(f"{each.name} is {each.annotation}, not a string.{advice}")
        value = translator.only_read(side)
        if side.kind == "char_literal":
            value = code('"\\""' if side.text == "'\"'" else f'"{side.text[1:-1]}"')
        text = re.fullmatch(r'"([^"\\]*)"', value.run)
        if (
            other
            and other.choices
            and text
            and node.operator in ("==", "!=")
            and text[1] not in other.choices
        ):
            raise node.error(f"{other.name} is {other.annotation}, and so is never {side.text}.")
        values.append(_as_text(translator, value))
    return code("(pfo_order_text_(", listed(values), f") {node.operator} 0)")


def _as_text(translator: Expressions, value: Code) -> Code:
    return translator.dialect.apply("PFO_TEXT_", [value])


def assignment(translator: Expressions, output: Parameter, value: Node) -> Code:
    name, dialect = output.name, translator.dialect
    if output.kind == "bytes" and (not dialect.is_cxx or "string" in value.bare.kind):
        raise value.error(
            f"{name} is bytes, but a pointer has no length. Write "
            f"memcpy(allocate({name}, n), {value.written:.40}, n)."
        )
    translator.scope.writes[name].append("1")
    translator.scope.copied.add(name)
    setting = dialect.set_text(translator.scope.slots[name], output.kind == "str", value)
    forget = f"{OWN}{name} = NULL"  # what was allocated
    return Code(f"({setting.run} ? PFO_LEAVE_(PFO_RUNTIME_ERROR) : (void)({forget}))", "(void)0")


def failure(translator: Expressions, node: Node, arguments: Sequence[Node]) -> Code:
    """Write `fail`, with each value converted to what its place in the format prints."""
    status = "PFO_RUNTIME_ERROR"
    if arguments and arguments[0].text in _STATUSES:
        status, arguments = arguments[0].text, arguments[1:]
    if not arguments:
        raise node.error("fail takes a message.")
    pattern, *values = arguments
    parts = pattern.children if pattern.kind == "concatenated_string" else (pattern,)
    text = " ".join(part.text for part in parts)
    if any(part.kind != "string_literal" for part in parts):
        if values:
            raise node.error("the format of fail is a string literal. %d prints any integer.")
        text, values = '"%s"', [pattern]
    casts: list[str] = []

    def convert(found: re.Match[str]) -> str:
        if found[2] == "%":
            return found[0]
        if found[2] not in _AS:
            raise node.error(f"fail cannot print {found[0]}.")
        letters, cast = _AS[found[2]]
        layout = found[1].partition(".")[0] if letters.startswith(".") else found[1]
        casts.extend(["(int)"] * layout.count("*") + [cast])
        return f"%{layout}{letters}"

    text = _CONVERSION.sub(convert, text)
    if len(casts) != len(values):
        raise node.error(
            f"the format of fail prints {len(casts)} values, but is given {len(values)}."
        )
    printed = [
        code("pfo_or_empty_(", _as_text(translator, translator.only_read(value)), ")")
        if cast == "PFO_STRING_"
        else code(f"{cast}(", translator.only_read(value), ")")
        for cast, value in zip(casts, values, strict=True)
    ]
    return Code(f"pfo_fail({listed(['pfo_call', status, text, *printed]).run})", "0")
