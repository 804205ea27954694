"""Checks a library, and opens it with dyld."""

from __future__ import annotations

import os
import re
from collections.abc import Callable
from typing import Any

from pyffiops.errors import LoadError
from pyffiops.platforms import system
from pyffiops.platforms.files import require_machine
from pyffiops.platforms.macos import dependencies, macho, signing
from pyffiops.platforms.macos.macho import MachOFile
from pyffiops.platforms.posix import loader

_brought_by_plugins: dict[str, tuple[str, bytes]] = {}
"""The path and the UUID of each dependency, by every name for which dyld would take it."""


def check(file: MachOFile, *, may_be_damaged: bool) -> None:
    """Refuse a library that cannot run here, or whose loading would harm the process."""
    require_machine(file.name, file.machine, system.machine())
    loader.require_sanitizers(file.name, file.needed)
    if file.platforms and macho.PLATFORM_MACOS not in file.platforms:
        raise LoadError(
            f"{file.name} was built for another of Apple's systems, such as iOS. "
            "Rebuild it for macOS."
        )
    if not file.flags & macho.MH_TWOLEVEL:
        raise LoadError(
            f"{file.name} could get another library's functions in the place of its own. "
            "Link it without -flat_namespace."
        )
    if may_be_damaged:
        signing.check(file)


def load(
    file: MachOFile, descriptor: int, matches_file: Callable[[Any], bool], *, detach: bool
) -> Any:
    """Load the file and return its table, which `matches_file` compares with the file.

    It cannot be detached, since code runs only from pages that a signature covers.
    """
    brought = _check_dependencies(file)
    spelling = loader.fresh_spelling(file.name)
    handle = loader.open_library(spelling, lambda error: _explain(file.name, os.fsdecode(error)))
    _brought_by_plugins.update(brought)
    return loader.table_of(handle, file.name, descriptor, matches_file)


def _check_dependencies(plugin: MachOFile) -> dict[str, tuple[str, bytes]]:
    """Refuse a plugin that would get other code than its files hold. Return what it brings."""
    brought = {}
    for name, path, file in dependencies.find(plugin):
        own = path, file.uuid
        # A version in a name promises that any copy will do, and a runtime must load only once.
        is_versioned = re.search(r"\.\d+\.dylib$", name)
        for key in [path] if is_versioned or not name.startswith("@rpath/") else [path, name]:
            other, uuid = _brought_by_plugins.get(key, own)
            if uuid != file.uuid:
                loaded = "an earlier build of it" if other == path else f"{other}, also {name},"
                raise LoadError(
                    f"{plugin.name} needs {path}, but {loaded} is already loaded, and dyld would "
                    "use that. Use a new process, or build the plugin with Plugin.build, which "
                    "gives it a copy of its own."
                )
        brought[path] = own
        if (file.install_name or "").startswith("@rpath/"):
            brought[str(file.install_name)] = own
    return {key: own for key, own in brought.items() if key not in _brought_by_plugins}


def _explain(path: str, error: str) -> str:
    error = re.sub(r"(?s)^dlopen\(.*?, \w+\): ", "", re.sub(r"/(\.?/)+", "/", error))
    if found := re.search(r"Library not loaded: '?([^'\n]+)", error):
        return (
            f"{path} needs {found[1]}, a missing dependency. Install it, or link the plugin with "
            f"an rpath such as -Wl,-rpath,@loader_path. dyld says: {error}"
        )
    if found := re.search(
        r"[Ss]ymbol not found(?:: \(?| in flat namespace [('])_?([\w$.]+)", error
    ):
        fix = "Link in the object or library that defines it, or if it is the system's, rebuild "
        fix += "the plugin with a lower MACOSX_DEPLOYMENT_TARGET"
        return f"{path} has an undefined symbol: {found[1]}. {fix}."
    if "disallowed by system policy" in error:
        return (
            f"{path} was downloaded, and is in quarantine. If you trust it, run "
            "`xattr -d com.apple.quarantine FILE`."
        )
    return f"{path} was refused by the dynamic linker: {error}"
