"""A header that `Plugin.include` was given."""

from __future__ import annotations

import os
from typing import NamedTuple

from pyffiops.build.options import StrPath, absolute
from pyffiops.devices.gpus import gpus
from pyffiops.errors import BuildError

_SUFFIXES = dict.fromkeys((".hpp", ".hh", ".hxx", ".h++", ""), "c++") | {".cuh": "cuda"}


class Header(NamedTuple):
    name: str
    """As it was given."""
    path: str | None
    """Where it is, unless the compiler is to search for it."""
    language: str
    """`c`, `c++` or a GPU's name."""

    @property
    def call(self) -> str:
        return f"include({self.name!r})"

    @property
    def directive(self) -> str:
        return f'#include "{self.path}"' if self.path else f"#include <{self.name}>"


def read(header: StrPath, language: str | None) -> Header:
    if not isinstance(header, (str, os.PathLike)):
        raise TypeError(f"include takes a header's name or path, not {type(header).__name__}.")
    name = os.fsdecode(header)
    if isinstance(header, str) and name[:1] + name[-1:] in ("<>", '""'):
        name = name[1:-1]
    path = absolute(name) if "\0" not in name and os.path.isfile(name) else None
    if not name or set(path or name) & set('"\0\r\n' if path else '">\0\r\n'):
        raise BuildError(
            f"{name!r} cannot be included. Give a header's name or path, as in zstd.h."
        )
    languages = {"c": "c", "c++": "c++"} | {gpu.language: gpu.name for gpu in gpus().values()}
    if language is None:
        language = _SUFFIXES.get(os.path.splitext(name)[1].lower(), "c")
    if language not in languages:
        raise ValueError(f"language is {language!r}, but must be one of: {', '.join(languages)}.")
    return Header(name, path, languages[language])
