"""Puts users' text and names into generated code, where they stay text and names."""

from __future__ import annotations

import re
import textwrap
from collections.abc import Callable, Iterable

_SPELLINGS = [
    chr(byte) if 32 <= byte < 127 and chr(byte) not in '"\\?' else f"\\{byte:03o}"
    for byte in range(256)
]


def string(text: str | bytes) -> str:
    """Return a C string literal."""
    data = text.encode() if isinstance(text, str) else text
    return f'"{"".join(map(_SPELLINGS.__getitem__, data))}"'


def comment_lines(text: str) -> list[str]:
    """Return lines that cannot end a comment of C or Rust, open one, or join the next line."""
    text = "".join(c if c.isprintable() or c == "\n" else " " for c in text)
    text = re.sub(r"(?<=\*)(?=/)|(?<=/)(?=\*)|(?<=\?)(?=\?)", " ", text)
    wrapped = (textwrap.wrap(line, 96) or [""] for line in text.strip().split("\n"))
    return [line + "." * line.endswith("\\") for lines in wrapped for line in lines]


def identifier(name: str) -> str:
    return re.sub(r"\W", lambda found: f"u{ord(found[0]):x}", name, flags=re.ASCII)


def distinct(names: Iterable[str], is_taken: Callable[[str], bool]) -> dict[str, str]:
    """Spell each name in ASCII, with underscores added to one that is taken or repeated."""
    names = list(names)
    spelled = {name: name for name in names if name == identifier(name) and not is_taken(name)}
    for name in names:
        spelling = identifier(name)
        while name not in spelled:
            if not is_taken(spelling) and spelling not in spelled.values():
                spelled[name] = spelling
            spelling += "_"
    return spelled
