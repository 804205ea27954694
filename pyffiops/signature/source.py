"""Splits a signature's text into pieces of Python syntax, and maps their nodes back to the text.

The split uses a pattern that sees only brackets and strings. Python's `tokenize` gives the same
pieces, but takes longer than all the rest of registering a plugin.
"""

from __future__ import annotations

import ast
import re

from pyffiops.signature.model import MAX_BYTES, MAX_NESTING, SignatureError

_TOKEN = r"""[][(){}#]|"(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'|["']"""
_CLOSERS = {"(": ")", "[": "]", "{": "}"}
_BLANKS = str.maketrans("\n\r\t\f", "    ")
_SHAPE = "a signature reads (parameters) -> (outputs) where conditions"


class Piece:
    """The text between `start` and `stop`, wrapped so that it is a Python statement."""

    def __init__(self, text: str, start: int, stop: int, prefix: str, suffix: str) -> None:
        self.full_text, self._shift = text, start - len(prefix)
        self._source = prefix + text[start:stop].translate(_BLANKS) + suffix
        self._encoded = None if self._source.isascii() else self._source.encode()
        try:
            self.statement = ast.parse(self._source).body[0]
        except SyntaxError as error:
            position = min(max(self._shift + (error.offset or 1) - 1, start), stop)
            raise SignatureError(error.msg, text, position) from None
        except (RecursionError, MemoryError):
            reason = f"expressions nest at most {MAX_NESTING} levels deep"
            raise SignatureError(reason, text, start) from None

    def _index(self, byte_offset: int) -> int:
        if self._encoded is None:
            return byte_offset
        return len(self._encoded[:byte_offset].decode(errors="ignore"))

    def position(self, node: ast.expr | ast.arg) -> int:
        return self._shift + self._index(node.col_offset)

    def text_of(self, node: ast.expr) -> str:
        return self._source[self._index(node.col_offset) : self._index(node.end_col_offset or 0)]

    def error(self, node: ast.expr | ast.arg, reason: str) -> SignatureError:
        return SignatureError(reason, self.full_text, self.position(node))


def split(text: str) -> tuple[Piece, Piece | None, Piece | None]:
    """Return the parameters and the outputs as function definitions, and the conditions."""
    _check_characters(text)
    _check_escapes(text)
    closes = _top_level_brackets(text)
    start = _skip_blanks(text, 0)
    parameters, position = _definition(text, start, closes)
    outputs = None
    if text.startswith("->", position):
        position = _skip_blanks(text, position + 2)
        if text.startswith("None", position):
            position = _skip_blanks(text, position + len("None"))
        else:
            outputs, position = _definition(text, position, closes)
    if position == len(text):
        return parameters, outputs, None
    after = position + len("where")
    if not text.startswith("where", position) or text[after : after + 1].isidentifier():
        raise SignatureError(_SHAPE, text, position)
    return parameters, outputs, Piece(text, after, len(text), "(", ")")


def _check_escapes(text: str) -> None:
    """Python only warns of an unknown escape, and warnings cannot be caught in one thread alone."""
    for token in re.finditer(_TOKEN, text) if "\\" in text else ():
        if not text.endswith(("r", "R"), 0, token.start()):
            for escape in re.finditer(
                r"""\\(?:[\\'"abfnrtvxNuU]|([4-7][0-7]{2}|[^0-7]))""", token[0]
            ):
                if escape[1]:
                    position = token.start() + escape.start()
                    raise SignatureError(f"invalid escape sequence '{escape[0]}'", text, position)


def _check_characters(text: str) -> None:
    if len(text) > MAX_BYTES or len(text.encode(errors="replace")) > MAX_BYTES:
        raise SignatureError(f"a signature has at most {MAX_BYTES} bytes")
    if not text.isprintable():
        for position, character in enumerate(text):
            if character == "\0" or "\ud800" <= character <= "\udfff":
                raise SignatureError(f"{character!r} cannot stand in a signature", text, position)


def _tokens(text: str) -> list[tuple[int, str]]:
    """Compiling the pattern takes longer than parsing a signature, and few have strings."""
    if '"' in text or "'" in text:
        return [(match.start(), match[0]) for match in re.finditer(_TOKEN, text)]
    return [token for token in enumerate(text) if token[1] in "[](){}#"]


def _top_level_brackets(text: str) -> dict[int, int]:
    """Check the nesting, and map where each outermost bracket opens to where it ends."""
    opened: list[int] = []
    closes = {}
    for position, token in _tokens(text):
        if token in _CLOSERS:
            opened.append(position)
            if len(opened) > MAX_NESTING:
                reason = f"brackets nest at most {MAX_NESTING} levels deep"
                raise SignatureError(reason, text, position)
        elif token in ")]}":
            if not opened or _CLOSERS[text[opened[-1]]] != token:
                raise SignatureError(f"this {token} closes nothing", text, position)
            start = opened.pop()
            if not opened:
                closes[start] = position + 1
        elif token == "#":
            raise SignatureError("a signature has no comments", text, position)
        elif len(token) == 1:
            raise SignatureError("this string never ends", text, position)
    if opened:
        raise SignatureError(f"this {text[opened[-1]]} is never closed", text, opened[-1])
    return closes


def _definition(text: str, start: int, closes: dict[int, int]) -> tuple[Piece, int]:
    if not text.startswith("(", start):
        raise SignatureError(_SHAPE, text, start)
    return Piece(text, start, closes[start], "def f", ":0"), _skip_blanks(text, closes[start])


def _skip_blanks(text: str, position: int) -> int:
    return len(text) - len(text[position:].lstrip())
