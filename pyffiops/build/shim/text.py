"""A call as text: its names are marked for the preprocessor, and read back from what that wrote."""

from __future__ import annotations

import itertools
import re
from collections.abc import Collection, Iterator, Mapping

from pyffiops.errors import BuildError

OWN = "pfo_name_"
"""Begins each name of the op's own, so that none clashes with a header's."""
_KEPT = "pfo_kept_"

STRING = (
    r'(?:u8|[uUL])?(?:R"(?P<fence>\w*)\((?s:.*?)\)(?P=fence)"'
    r"""|"(?:\\(?s:.)|[^"\\\n])*"|(?<![\w.])'(?:\\.|[^'\\\n])+')"""
)
_TOKEN = re.compile(
    rf"(?P<comment>//[^\n]*|/\*(?s:.*?)\*/)|(?P<string>{STRING})|(?P<directive>^[ \t]*#[^\n]*)"
    r"|(?P<number>\.?\d(?:[eEpP][+-]|[\w.]|'\w)*)|(?P<name>[^\W\d]\w*)|->|::|/\*|\S",
    re.MULTILINE,
)
_CONDITIONAL = re.compile(r"\s*#\s*(if|ifdef|ifndef|elif|else|endif)\b")
_MARKER = re.compile(r'(?m)^[ \t]*#(?:\s*(?:line\s+)?(\d+)(?: +"(.*)")?)?.*\n?')
_CLOSING = {"(": ")", "[": "]", "{": "}"}


def literal(text: str) -> str:
    """Return a string literal. Three octal digits end an escape, and `?` could start a trigraph."""
    data = text.encode(errors="replace")
    return '"{}"'.format(
        "".join(chr(b) if 32 <= b < 127 and b not in b'"\\?' else f"\\{b:03o}" for b in data)
    )


def as_written(code: str) -> str:
    """Return marked code as its author would know it, on one line."""
    return " ".join(code.replace(OWN, "").split())


def clean(text: str) -> str:
    return re.sub(r"\r\n?", "\n", text.removeprefix("\ufeff"))


class CallError(BuildError):
    """A fault in these lines of a call, which count from 0."""

    def __init__(self, reason: str, lines: range = range(0)) -> None:
        super().__init__(reason)
        self.lines = lines


def without_comments(text: str) -> str:
    return _TOKEN.sub(lambda t: " " + "\n" * t[0].count("\n") if t["comment"] else t[0], text)


def mark(text: str, own: Collection[str], types: Collection[str], opaque: Collection[str]) -> str:
    """Return a call in which the preprocessor can expand only the macros that are called.

    Those hide conversions, which must be checked. Any other is a constant or a type, and keeps its
    name for messages. `own` are the op's values, and `opaque` the macros that stay as they are.
    """
    _check(text, own)
    text = without_comments(text)
    tokens = list(_TOKEN.finditer(text))
    words = ["", *(token[0] for token in tokens), ""]
    pieces, end = [], 0
    for index, token in enumerate(tokens):
        before, name, after = words[index : index + 3]
        if not token["name"]:
            continue
        is_free = before not in (".", "->", "::", "struct", "union", "enum")
        if is_free and (name in types or (name in own and after not in ("(", "::"))):
            prefix = OWN
        else:
            prefix = "" if (after == "(" and name not in opaque) or name == "complex" else _KEPT
        pieces += [text[end : token.start()], prefix]
        end = token.start()
    return "".join((*pieces, text[end:]))


def kept_names(marked: str) -> list[str]:
    return re.findall(rf"\b{_KEPT}(?!__)(\w+)", marked)


def unmarked(text: str, expansions: Mapping[str, str] = {}) -> str:
    """Take the marks off again. `expansions` has what the preprocessor made of each kept name.

    A macro that is one number, string or value in parentheses keeps its name. Any other, such as
    `1 + 1` or `{0}`, is part of the call's syntax, and so is a number that is zero or negative.
    """

    def restored(token: re.Match[str]) -> str:
        if token["string"]:  # which a macro may have made of its argument
            return token[0].replace(OWN, "")
        expansion = expansions.get(token[0].removeprefix(_KEPT))
        is_kept = expansion is None or not token[0].startswith(_KEPT) or _is_one_value(expansion)
        return token[0] if is_kept else str(expansion)

    return _TOKEN.sub(restored, text).replace(_KEPT, "")


def _is_one_value(text: str) -> bool:
    words = [token[0] for token in _TOKEN.finditer(text)]
    if re.fullmatch(r"\(* *(0|- *\d+[lL]*) *\)*", " ".join(words)):
        return False
    depths = list(itertools.accumulate((word == "(") - (word == ")") for word in words))
    is_number_or_text = len(words) == 1 and re.match(rf"\.?\d|{STRING}", words[0]) is not None
    return is_number_or_text or (words[:1] == ["("] and 0 not in depths[:-1])


def _check(text: str, own: Collection[str]) -> None:
    """Refuse what would reach beyond the call, and Python's `//`, which C reads as a comment."""
    operand = "|".join((r"-?\d+", *map(re.escape, own)))
    division = re.compile(
        rf"//\s*(?:\(\s*(?:{operand})\s*[-+*/%)]|(?:{operand})\s*(?:$|[-+*/%),;\]]))"
    )
    opened: list[re.Match[str]] = []
    previous = None
    for token in _TOKEN.finditer(text):
        word, reason = token[0], ""
        if word in _CLOSING:
            opened.append(token)
        elif word in _CLOSING.values() and not (opened and _CLOSING[opened.pop()[0]] == word):
            reason = f"this {word} closes nothing."
        elif word in ('"', "'", "/*"):
            reason = f"this {word} is never closed."
        elif token["directive"] and not _CONDITIONAL.match(word):
            reason = "of the preprocessor's lines, a call can have only #if and its kin."
        elif division.match(word) and previous and _ends_operand(previous, token):
            reason = "// begins a comment in C. Divide with /, which rounds toward zero."
        if reason:
            raise CallError(reason, lines_at(text, token.start(), token.start()))
        previous = token
    if opened:
        start = opened[-1].start()
        raise CallError(f"this {opened[-1][0]} is never closed.", lines_at(text, start, start))


def _ends_operand(token: re.Match[str], following: re.Match[str]) -> bool:
    is_beside = "\n" not in token.string[token.end() : following.start()]
    return is_beside and bool(token["name"] or token["number"] or token[0] in ")]")


def lines_at(text: str, start: int, end: int) -> range:
    return range(text.count("\n", 0, start), text.count("\n", 0, end) + 1)


def sections(preprocessed: str) -> Iterator[tuple[str, int, str]]:
    """Yield each stretch of the preprocessor's output, with its file and first line."""
    file, line, end = "", 1, 0
    for marker in _MARKER.finditer(preprocessed):
        stretch = preprocessed[end : marker.start()]
        yield file, line, stretch
        line = int(marker[1]) if marker[1] else line + stretch.count("\n") + 1
        file, end = marker[2] or file, marker.end()
    yield file, line, preprocessed[end:]


def names_in(text: str) -> set[str]:
    return {token[0] for token in _TOKEN.finditer(text) if token["name"]}
