"""Checks a DLL, and opens it.

Windows will not let a loaded DLL be overwritten, and takes any loaded DLL with the wanted name. So
a plugin whose file may change is loaded from a private copy, and so is a dependency whose name is
taken, under another.
"""

from __future__ import annotations

import itertools
import os
import re
import sys
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

from pyffiops.core import ffi, lib
from pyffiops.errors import LoadError
from pyffiops.platforms.files import read, require_machine
from pyffiops.platforms.windows import dependencies, system
from pyffiops.platforms.windows.pe import PeFile

if TYPE_CHECKING:
    from pyffiops.platforms.windows.dependencies import Dependency

assert sys.platform == "win32"

_opened_in_place: set[str] = set()
_loaded_as: dict[tuple[object, ...], str] = {}
"""The name under which each dependency's file is loaded, given its own dependencies' names."""
_brought_by_plugins: set[str] = set()


def check(file: PeFile, *, may_be_damaged: bool) -> None:
    """Refuse a library that cannot run here, or whose loading would harm the process."""
    require_machine(file.name, file.machine, system.machine())
    if may_be_damaged:
        file.check_integrity()


def load(
    file: PeFile, descriptor: int, matches_file: Callable[[Any], bool], *, detach: bool
) -> Any:
    """Load the file and return its table, which `matches_file` compares with the file.

    To `detach` it is to load a copy, so that its file may be overwritten.
    """
    path, names = os.path.abspath(file.name), dict[str, str]()
    is_replacement = os.path.normcase(path) in _opened_in_place
    if is_replacement or not _is_open(path):  # as a package's module is, once it is imported
        for each in dependencies.find(file):
            if (name := _provide(each, names, path)) != each.name:
                names[each.name] = name
        if detach or names or is_replacement:
            path = system.private_file(os.path.basename(path), file.renamed(names))
    table = lib.pfo_library_table(_open(path, file.name))
    _opened_in_place.add(os.path.normcase(path))
    if not table or not matches_file(table):
        raise LoadError(
            f"{file.name} is not what Windows has in memory: it was changed during loading, or "
            "replaced after something else had loaded it. Register it again, or use a new process."
        )
    return table


def _provide(dependency: Dependency, names: Mapping[str, str], plugin: str) -> str:
    """Have a dependency loaded, and return the name by which the plugin is to ask for it."""
    name, path = dependency.name, dependency.path
    own = {other: names[other] for other in dependency.needed if other in names}
    key = (name, system.identity(os.stat(path)), *own.items())
    if key in _loaded_as:
        return _loaded_as[key]
    if not own and not _is_open(name):
        _open(path, path)
        _brought_by_plugins.add(name)
    elif own or not _may_share(dependency, plugin):
        others = (f"{number:03x}{name[3:]}" for number in itertools.count())
        name = next(itertools.filterfalse(_is_open, others))
        _open(system.private_file(name, PeFile(read(path), path).renamed(own)), path)
    _loaded_as[key] = name
    return name


def _may_share(dependency: Dependency, plugin: str) -> bool:
    """Return whether the loaded DLL of that name will do. A version in a name promises that any
    copy will, and a GPU's runtime must be loaded only once."""
    import _winapi

    if dependency.name in _brought_by_plugins:  # whose file may have been replaced since
        return False
    is_beside = os.path.dirname(dependency.path) == os.path.dirname(plugin)
    if not is_beside and re.search(r"\d\.dll$", dependency.name):
        return True
    other = _winapi.GetModuleFileName(int(ffi.cast("uintptr_t", _open(dependency.name, plugin))))
    return os.path.normcase(other) == os.path.normcase(dependency.path) or (
        read(other) == read(dependency.path)
    )


def _is_open(name: str) -> bool:
    return bool(lib.pfo_library_is_open(os.fsencode(name)))


def _open(path: str, title: str) -> Any:
    error = ffi.new("char[]", 1024)
    if handle := lib.pfo_library_open(os.fsencode(path), error, len(error)):
        return handle
    raise LoadError(_explain(path, title, ffi.string(error).decode(errors="replace").strip()))


def _explain(path: str, title: str, error: str) -> str:
    """Windows does not say which DLL or symbol it missed, so each is tried."""
    import ctypes

    file, libraries = PeFile(read(path), title), {}
    for name in file.needed:
        try:
            libraries[name] = ctypes.CDLL(name)
        except (OSError, ValueError):
            fix = "Put it beside the plugin, or give its folder to os.add_dll_directory"
            if name.startswith(("libstdc++", "libgcc", "libwinpthread", "libc++", "libunwind")):
                fix = "It is MinGW's runtime, which -static links in"
            return f"{title} needs {name}, a missing dependency. {fix}. PATH is not searched."
    for name, symbol in file.imported():
        if not hasattr(libraries[name], symbol):
            return f"{title} has an undefined symbol: {symbol}, which the loaded {name} lacks."
    return f"{title} was refused by Windows, with {error}"
