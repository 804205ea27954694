"""Refuses a library whose own symbols the dynamic linker would take from another one.

Only a library built without `-fvisibility=hidden` has such symbols.
"""

from __future__ import annotations

import os
from collections.abc import Iterable, Sequence

from pyffiops.core import lib
from pyffiops.errors import LoadError
from pyffiops.platforms.files import TABLE_SYMBOL
from pyffiops.platforms.linux.elf import STB_GNU_UNIQUE, STB_LOCAL, ElfFile, Symbol

# How a mangled name begins, for functions, their statics, guard variables and virtual tables.
_KINDS = ("", "N", "NK", "NR", "NKR", "NO", "Z", "ZN", "ZNK", "GVN", "GVZ", "GVZN", "TVN")
_SCOPES = ("St", "Ss", "Sa", "9__gnu_cxx", "3pfo2v1", "4dim3")

# Any library's copy of these will do: the C++ library's templates, type information, allocation
# operators, CUDA's inline wrappers, our own headers' inline code, and what the linker itself adds.
_INTERCHANGEABLE = (
    *(f"_Z{kind}{scope}" for kind in _KINDS for scope in _SCOPES),
    *("_ZTI", "_ZTS", "_ZTVSt", "_Zn", "_Zd", "__", "PyInit_", TABLE_SYMBOL),
)
_FIX = "Rebuild it with -fvisibility=hidden, or make that symbol static."

_unique_owners: dict[str, tuple[str, bytes]] = {}


def own_symbols(file: ElfFile) -> list[Symbol]:
    return [
        symbol
        for symbol in file.defined
        if symbol.binding != STB_LOCAL
        and not symbol.name.startswith(_INTERCHANGEABLE)
        and symbol.name not in ("_init", "_fini", "_edata", "_end")
    ]


def unique(file: ElfFile) -> list[Symbol]:
    """Return the symbols of which the dynamic linker keeps one in the process, the first."""
    return [symbol for symbol in own_symbols(file) if symbol.binding == STB_GNU_UNIQUE]


def check(file: ElfFile) -> None:
    """Raise `LoadError` if the file, loaded now, would use another library's code or data."""
    taken = []
    for symbol in own_symbols(file):
        path, content = _unique_owners.get(symbol.name, ("", b""))
        if path and symbol.binding == STB_GNU_UNIQUE and content != file.data[:]:
            owner = "its earlier build" if path == file.name else path
            raise LoadError(
                f"{file.name} cannot be loaded safely: it would share the GNU unique symbol "
                f"{symbol.name} with {owner}, which is already loaded, and so see that one's data. "
                "Rebuild it with -fvisibility=hidden or -fno-gnu-unique, or use a new process."
            )
        if lib.pfo_process_has_symbol(os.fsencode(symbol.name)):
            taken.append(symbol)
    relocated = file.relocated_symbols() if taken else set()
    for symbol in taken:
        if symbol.number in relocated:
            raise LoadError(
                f"{file.name} defines {symbol.name}, but so does a library already in this "
                f"process, whose version it would use instead of its own. {_FIX}"
            )


def check_dependency(file: ElfFile, other: bytes | None) -> None:
    """Raise `LoadError` if a library cannot be kept apart from another build that is loaded."""
    others = None if other is None else {s.name for s in own_symbols(ElfFile(other))}
    for symbol in own_symbols(file):
        is_unique = symbol.binding == STB_GNU_UNIQUE
        if (others is None or symbol.name in others) and (
            is_unique or lib.pfo_process_has_symbol(os.fsencode(symbol.name))
        ):
            why = "it is a GNU unique symbol" if is_unique else "that one is loaded globally"
            raise LoadError(
                f"{file.name} cannot be loaded safely: another build of it is loaded, "
                f"and its {symbol.name} would be used instead, since {why}. Rename the symbol, "
                "hide it with -fvisibility=hidden, or use a new process."
            )


def check_unshared(path: str, own: Sequence[Symbol], loaded: Iterable[bytes]) -> None:
    """Raise `LoadError` if a library must share one of these variables with a loaded one."""
    import ctypes

    for name in map(os.fsdecode, loaded):
        library = ctypes.CDLL(name, os.RTLD_NOLOAD)
        for symbol in (symbol for symbol in own if hasattr(library, symbol.name)):
            raise LoadError(
                f"{path} cannot be loaded safely: it shares the GNU unique symbol {symbol.name} "
                f"with {os.path.basename(name)}, which is already loaded, and would see the old "
                "data. Hide the symbol with -fvisibility=hidden, or use a new process."
            )


def note_loaded(file: ElfFile) -> None:
    """Remember the unique symbols of a file that is now loaded."""
    own = unique(file)
    owner = (file.name, file.data[:] if own else b"")
    for symbol in own:
        _unique_owners.setdefault(symbol.name, owner)
