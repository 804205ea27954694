"""Finds the headers that a source may read, since NVRTC does not list those that it did.

It ignores `#if`, and so may find too many, which only costs a rebuild.
"""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from typing import NamedTuple

from pyffiops.platforms.files import read

_COMMENT = rb'("(?:[^"\\\n]|\\.)*")|//[^\n]*|/\*[\s\S]*?\*/'
_INCLUDE = (
    rb"(?:(?:#|%:)\s*(?:include(?:_next)?|embed)\b|__has_(?:include(?:_next)?|embed)\s*\()\s*"
    rb'(?:"([^"\n\0]+)"|<([^>\n\0]+)>|(\w))'
)


class Includes(NamedTuple):
    files: list[str]
    absent: list[str]
    """Those that would be read in place of others, if they appeared."""
    is_complete: bool
    """False if a macro names a header."""
    text: str
    """The source and its headers, without comments."""


def _without_comments(text: bytes) -> bytes:
    return re.sub(_COMMENT, lambda found: found[1] or b" ", re.sub(rb"\\\r?\n", b"", text))


def scan(text: bytes, folder: str | None, searched: Sequence[str]) -> Includes:
    """`folder` is the source's own. `searched` has all the others but CUDA's."""
    files: dict[str, None] = {}
    absent, texts, is_complete = [], [], True
    pending, searched = [(text, folder)], [*filter(None, [folder]), *searched]
    while pending:
        text, folder = pending.pop()
        texts.append(plain := _without_comments(text))
        is_complete &= not any(macro for _, _, macro in re.findall(_INCLUDE, plain))
        # The text as it is counts too, since a raw string can look like the start of a comment.
        for quoted, angled, _ in dict.fromkeys(re.findall(_INCLUDE, plain + b"\n" + text)):
            name = os.fsdecode(quoted or angled)
            for parent in filter(None, (quoted and folder, *searched) if name else ()):
                if not os.path.isfile(path := os.path.join(parent, name)):
                    absent += [path] * (not os.path.exists(path))
                elif (path := _tidy(path)) not in files:
                    files[path] = None
                    pending.append((read(path), os.path.dirname(path)))
    return Includes(list(files), absent, is_complete, b"\n".join(texts).decode(errors="replace"))


def _tidy(path: str) -> str:
    """Drop each `..` that follows no link, so that a circle of includes ends."""
    short = os.path.normpath(path)
    if os.path.realpath(os.path.dirname(short)) == os.path.realpath(os.path.dirname(path)):
        return short
    return os.path.join(os.path.realpath(os.path.dirname(path)), os.path.basename(path))
