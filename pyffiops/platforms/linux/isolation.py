"""Gives a plugin the code that its libraries' files hold now, whatever else has been loaded.

The dynamic linker takes a loaded library for any of the same name, and for its file after that was
overwritten. The first is put right by a root (see `dependencies`), and the second by a copy.
It also keeps the first of each GNU unique symbol for good, so in a copy those are made weak.
"""

from __future__ import annotations

import contextlib
import os
import sys
from collections.abc import Callable, Container, Mapping, Sequence
from typing import Any

from pyffiops.core import ffi, lib
from pyffiops.errors import LoadError
from pyffiops.platforms.files import opened, read
from pyffiops.platforms.linux import dependencies, symbols, system
from pyffiops.platforms.linux.dependencies import Dependency
from pyffiops.platforms.linux.elf import ElfFile, Symbol
from pyffiops.platforms.posix.loader import fresh_spelling, require_sanitizers

Version = tuple[object, ...]
"""A hash of a library's content, then the versions of those that it needs."""

_LARGEST_TO_DETACH = 32 << 20

_brought_by_plugins: set[str] = set()
_tracked_paths: set[str] = set()
_versions: dict[Any, Version] = {}
"""By handle, for each library that a plugin brought and that a user may rebuild."""
_copies: dict[Version, bytes] = {}
"""The names under which copies are loaded."""


def open_plugin(plugin: ElfFile, spelling: bytes, open_path: Callable[[bytes], Any]) -> None:
    found = dependencies.find(plugin)
    for each in found:
        require_sanitizers(f"{each.path}, which {plugin.name} needs,", each.needed)
    versions = _versions_of(found)
    brought = [e.name for e in found if e.is_on_runpath and not _loaded(os.fsencode(e.name))]
    unloaded = [each for each in found if each.name in versions and not _at(each.path)]
    threads = system.thread_count()
    with contextlib.ExitStack() as files:
        private = [each for each in found if _is_private(each, plugin)]
        own, copied = _own_libraries(plugin, private, versions, files)
        _check_other_versions(unloaded, found)
        for each in (each for each in found if copied.get(each.name)):
            symbols.check_unshared(each.path, copied[each.name], _kept(plugin, found, own, copied))
        if own:
            root = dependencies.root(plugin, [spelling, *reversed(own.values())])
            try:
                open_path(fresh_spelling(files.enter_context(system.memory_file("pyffiops", root))))
            except LoadError as error:  # versions of symbols are still sought in the other
                note = (
                    f"Another {', '.join(own)} is loaded: if that is the cause, use a new process."
                )
                raise LoadError(f"{error}\n{note}") from None
    open_path(spelling)
    _brought_by_plugins.update(brought)
    for name in copied:
        _copies[versions[name]], _versions[_loaded(own[name])] = own[name], versions[name]
    for each in unloaded:
        if handle := _at(each.path):
            _versions[handle] = versions[each.name]
            _tracked_paths.add(each.path)
            if system.thread_count() <= threads:  # or else it may be running now
                with opened(each.path) as descriptor:
                    lib.pfo_library_detach(handle, descriptor)


def _check_other_versions(unloaded: Sequence[Dependency], found: Sequence[Dependency]) -> None:
    """Refuse a `libx.so.2` that would get the data of a loaded `libx.so.1`."""
    for path in _tracked_paths.difference(each.path for each in found):
        stem = os.path.basename(path).partition(".so")[0] + ".so"
        for each in unloaded:
            if each.name.startswith(stem) and not _loaded(os.fsencode(each.name)):
                file = ElfFile(read(each.path), each.path)
                symbols.check_dependency(file, _content_of(_at(path)))


def _kept(
    plugin: ElfFile, found: Sequence[Dependency], own: Mapping[str, bytes], copied: Container[str]
) -> list[bytes]:
    """Return the names of the loaded libraries that the plugin will go on using."""
    needed = {*plugin.needed, *(name for each in found for name in each.needed)}
    names = [own.get(name, os.fsencode(name)) for name in sorted(needed) if name not in copied]
    return [name for name in names if _loaded(name)]


def _versions_of(found: Sequence[Dependency]) -> dict[str, Version]:
    """Leave out installed and large libraries, which nobody copies over and which cost to read."""
    installed = (*system.LIBRARY_FOLDERS, *(f"{p}/lib" for p in (sys.prefix, sys.base_prefix)))
    versions: dict[str, Version] = {}
    for each in found:
        is_installed = each.path.startswith(tuple(f"{folder}/" for folder in installed))
        is_installed |= "-packages/" in each.path
        if not is_installed and os.path.getsize(each.path) <= _LARGEST_TO_DETACH:
            versions[each.name] = (hash(read(each.path)), *map(versions.get, each.needed))
    return versions


def _is_private(dependency: Dependency, plugin: ElfFile) -> bool:
    """A version in a name promises that any copy will do, and a runtime must be loaded only once.

    So a library with such a name, from outside the plugin's folder, is shared with other packages.
    """
    if dependency.name in os.environ.get("LD_PRELOAD", ""):
        return False
    return dependency.path in _tracked_paths or (
        (dependency.is_on_runpath or "/" in dependency.name)
        and (
            ".so." not in dependency.name
            or os.path.normpath(dependency.path).startswith(os.path.dirname(plugin.name) + "/")
            or dependency.name in _brought_by_plugins
        )
    )


def _own_libraries(
    plugin: ElfFile,
    private: Sequence[Dependency],
    versions: Mapping[str, Version],
    files: contextlib.ExitStack,
) -> tuple[dict[str, bytes], dict[str, list[Symbol]]]:
    """Return a path for each library in whose place the dynamic linker would use other code, and
    for those that are new copies, the symbols that were made weak."""
    found: dict[str, bytes] = {}
    copied: dict[str, list[Symbol]] = {}
    new: list[Dependency] = []

    def require_unbound(path: str, needed: Sequence[str]) -> None:
        for each in (each for each in new if each.name in needed and _at(path)):
            raise LoadError(
                f"{path} is already loaded, and uses another {each.name} than {each.path}. Use "
                "a new process, and register the plugin before anything else loads it."
            )

    for each in private:
        version = versions.get(each.name, ())
        other, own = _loaded(os.fsencode(each.name)), _at(each.path)
        if other and _versions.get(other) == version:
            continue
        if version in _copies:
            found[each.name] = _copies[version]
            continue
        is_outdated = bool(version) and _versions.get(own, version) != version
        if not is_outdated:
            require_unbound(each.path, each.needed)
            if not other or other == own:
                continue
        content, other_content = read(each.path), _content_of(other)
        may_share = not is_outdated and not (version and other in _versions)
        if may_share and content == other_content and not found.keys() & each.needed:
            continue
        path, unique = each.path, []
        if is_outdated or not own:
            new.append(each)
            file = ElfFile(content, path)
            if version and (unique := symbols.unique(file)):
                content = file.weakened(unique)
            symbols.check_dependency(ElfFile(content, path), other_content)
        if is_outdated or unique:
            path = files.enter_context(system.memory_file(os.path.basename(path), content))
            copied[each.name] = unique
        found[each.name] = fresh_spelling(path)
    require_unbound(plugin.name, plugin.needed)
    return found, copied


def _loaded(name: bytes) -> Any:
    """Return the handle of the loaded library that a name or a path would give, or None."""
    return lib.pfo_library_open(name, ffi.NULL, 0) if lib.pfo_library_is_open(name) else None


def _at(path: str) -> Any:
    """Return the handle of the loaded library whose file is at a path, or None."""
    return _loaded(fresh_spelling(path))


def _content_of(handle: Any) -> bytes | None:
    """Return a loaded library's file, unless it has been removed or replaced."""
    if not handle:
        return None
    path = os.fsdecode(ffi.string(ffi.cast("char **", handle)[1]))  # l_name, in a struct link_map
    return read(path) if "/" in path and _at(path) == handle else None
