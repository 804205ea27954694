"""Checks a library, and opens it with the dynamic linker."""

from __future__ import annotations

import os
import re
from collections.abc import Callable
from typing import Any

from pyffiops.core import lib
from pyffiops.errors import LoadError
from pyffiops.platforms.files import require_machine
from pyffiops.platforms.linux import elf, symbols, system
from pyffiops.platforms.linux.elf import ElfFile
from pyffiops.platforms.posix import loader


def check(file: ElfFile, *, may_be_damaged: bool) -> None:
    """Refuse a library that cannot run here, or whose loading would harm the process."""
    require_machine(file.name, file.machine, system.machine())
    loader.require_sanitizers(file.name, file.needed)
    if any(s.type == elf.PT_GNU_STACK and s.flags & 1 for s in file.segments):
        raise LoadError(
            f"{file.name} would make the process's stacks executable. "
            "Link it with -Wl,-z,noexecstack."
        )
    if may_be_damaged:
        from pyffiops.platforms.linux import integrity

        integrity.check(file)


def load(
    file: ElfFile, descriptor: int, matches_file: Callable[[Any], bool], *, detach: bool
) -> Any:
    """Load the file and return its table, which `matches_file` compares with the file.

    To `detach` it is to move it to private memory, so that its file may be overwritten.
    """
    path = loader.fresh_spelling(file.name)
    was_open = lib.pfo_library_is_open(path)
    if not was_open:
        symbols.check(file)
    threads = system.thread_count() if detach else 0
    if any(file.search_path()) or os.environ.get("LD_LIBRARY_PATH") or "/" in "".join(file.needed):
        from pyffiops.platforms.linux import isolation

        isolation.open_plugin(file, path, lambda each: _open(each, file, path))
    handle = _open(path, file, path)
    symbols.note_loaded(file)
    table = loader.table_of(handle, file.name, descriptor, matches_file)
    # A library that something has already run, or that started threads, may be running now.
    if detach and not was_open and system.thread_count() <= threads:
        lib.pfo_library_detach(handle, descriptor)
    return table


def _open(path: bytes, plugin: ElfFile, spelling: bytes) -> Any:
    return loader.open_library(
        path, lambda error: _explain(plugin.name, os.fsdecode(error.replace(spelling, b"it")))
    )


def _explain(path: str, error: str) -> str:
    error = re.sub(r"/(\.?/)+", "/", error)
    if found := re.match(r"(.*): cannot open shared object file", error):
        return (
            f"{path} needs {found[1]}, a missing dependency. Install it, add its folder to "
            "LD_LIBRARY_PATH, or link the plugin with an rpath such as -Wl,-rpath,'$ORIGIN'."
        )
    if found := re.search(r"undefined symbol: __([at]san)_", error):
        from pyffiops.platforms.posix import sanitizers

        return sanitizers.explain(path, found[1])
    if found := re.search(r"undefined symbol: (\S+)", error):
        fix = "Link in the object or library that defines it"
        if found[1].startswith("_Z"):
            fix += '; this is a C++ name, so also check for a missing extern "C"'
        return f"{path} has an undefined symbol: {found[1]}. {fix}."
    if "version `" in error:
        return (
            f"{path} needs a newer library than the one that was found ({error}). Rebuild it here."
        )
    if "failed to map segment" in error:
        return f"{path} cannot be mapped ({error}). Is its file system mounted noexec?"
    return f"{path} was refused by the dynamic linker: {error}"
