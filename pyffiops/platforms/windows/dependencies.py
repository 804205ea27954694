"""Finds the DLLs that a plugin needs, beside it and in the folders that its build recorded."""

import os
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from pyffiops.platforms.files import FileBytes, opened
from pyffiops.platforms.windows.pe import PeFile

RUNTIMES = ("api-ms-", "ucrtbase.", "vcruntime1", "python3")
"""How the names begin of DLLs that a process must have only once, and that Python brings."""
REDISTRIBUTED = ("msvcp140", "vcomp140", "concrt140")
"""How the names begin of MSVC's other runtimes, which only some machines have."""


class Dependency(NamedTuple):
    name: str
    path: str
    needed: list[str]


def find(plugin: PeFile) -> list[Dependency]:
    """Return each after what it needs. A truncated one is a `LoadError`."""
    folders = [os.path.dirname(plugin.name), *plugin.search_path(plugin.name)]
    return list(_needed_first(plugin.needed, folders, set(), plugin.name))


def _needed_first(
    names: Sequence[str], folders: Sequence[str], seen: set[str], plugin: str
) -> Iterator[Dependency]:
    for name in names:
        if name in seen or name.startswith(RUNTIMES) or os.path.basename(name) != name:
            continue
        if path := next(filter(os.path.isfile, (os.path.join(f, name) for f in folders)), None):
            seen.add(name)
            with opened(path) as descriptor:
                needed = PeFile(FileBytes(descriptor), f"{path}, which {plugin} needs,").needed
            yield from _needed_first(needed, [os.path.dirname(path), *folders], seen, plugin)
            yield Dependency(name, path, needed)
