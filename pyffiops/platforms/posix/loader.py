"""Opens a library with `dlopen`, and makes sure that it is the file that was checked."""

from __future__ import annotations

import itertools
import os
import sys
from collections.abc import Callable
from typing import Any

from pyffiops.core import ffi, lib
from pyffiops.errors import LoadError

_spellings = itertools.count(1)


def fresh_spelling(path: str) -> bytes:
    """The linker takes a name that it has seen for the old file. This keeps the folder the same."""
    if sys.platform == "linux" and any(t in path for t in ("${", "$ORIGIN", "$LIB", "$PLATFORM")):
        raise LoadError(f"{path} cannot be loaded: the dynamic linker would expand the $ in it.")
    folder, name = os.path.split(path)
    detour = f"{next(_spellings):b}".replace("1", "./").replace("0", "/")
    return os.fsencode(f"{folder}/{detour}{name}")


def require_sanitizers(plugin: str, needed: list[str]) -> None:
    """Raise `LoadError` if loading these libraries would bring in a sanitizer too late."""
    if any("san" in name for name in needed):
        from pyffiops.platforms.posix import sanitizers

        sanitizers.require_preloaded(plugin, needed)


def open_library(path: bytes, explain: Callable[[bytes], str]) -> Any:
    """Return a handle. `explain` words the dynamic linker's refusal."""
    error = ffi.new("char[]", 8192)
    if handle := lib.pfo_library_open(path, error, len(error)):
        return handle
    raise LoadError(explain(ffi.string(error)))


def table_of(handle: Any, path: str, descriptor: int, matches_file: Callable[[Any], bool]) -> Any:
    table = lib.pfo_library_table(handle)
    if not table or not matches_file(table) or not _is_at(descriptor, path):
        raise LoadError(
            f"{path} is not what the dynamic linker has in memory: it was changed during "
            "loading, or overwritten in place after something else had loaded it. Register it "
            "again, or use a new process."
        )
    return table


def _is_at(descriptor: int, path: str) -> bool:
    try:
        return os.path.samestat(os.fstat(descriptor), os.stat(path))
    except OSError:
        return False
