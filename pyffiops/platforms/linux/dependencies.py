"""The libraries that a plugin needs, and how it gets its own where another has the same name.

The dynamic linker takes any loaded library with the wanted name. A plugin is therefore opened
through a root that needs the plugin and then its own libraries by path, which puts their symbols
ahead of the others'.
"""

from __future__ import annotations

import os
import struct
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from pyffiops.platforms.files import FileBytes, opened
from pyffiops.platforms.linux import elf
from pyffiops.platforms.linux.elf import ElfFile


class Dependency(NamedTuple):
    name: str
    path: str
    needed: list[str]
    is_on_runpath: bool


def find(plugin: ElfFile) -> list[Dependency]:
    """Return those outside the system's folders, each after what it needs.

    A truncated one, which would crash the dynamic linker, is a `LoadError`.
    """
    chosen = os.environ.get("LD_LIBRARY_PATH", "").split(":")
    found: dict[str, Dependency] = {}
    queue = [(plugin.needed, *plugin.search_path(plugin.name))]
    for names, rpath, runpath in queue:
        folders = [*filter(None, (*chosen, *runpath) if runpath else (*rpath, *chosen))]
        for name in names:
            candidates = [name] if "/" in name else [f"{folder}/{name}" for folder in folders]
            path = None if name in found else next(filter(os.path.isfile, candidates), None)
            if path is None:
                continue
            with opened(path) as descriptor:
                data = FileBytes(descriptor)
                if data[0:6] == b"\x7fELF\x02\x01":  # the linker passes over, or reports, any other
                    file = ElfFile(data, f"{path}, which {plugin.name} needs,")
                    is_on_runpath = os.path.dirname(path) in (*rpath, *runpath)
                    found[name] = Dependency(name, path, file.needed, is_on_runpath)
                    own_rpath, own_runpath = file.search_path(path)
                    queue.append((file.needed, [*own_rpath, *rpath], own_runpath))
    return list(_needed_first(plugin.needed, found))


def _needed_first(names: Sequence[str], left: dict[str, Dependency]) -> Iterator[Dependency]:
    for name in names:
        if dependency := left.pop(name, None):
            yield from _needed_first(dependency.needed, left)
            yield dependency


def root(plugin: ElfFile, paths: Sequence[bytes], rpath: bytes = b"") -> bytes:
    """Return a library for the plugin's architecture that does nothing but need these files."""
    names, tags = b"\0", []
    for tag, text in (*((elf.DT_NEEDED, p) for p in paths), *[(elf.DT_RPATH, rpath)] * bool(rpath)):
        tags.append((tag, len(names)))
        names += text + b"\0"
    tags_at = elf.HEADER.size + 3 * elf.SEGMENT.size
    symbols_at = tags_at + elf.TAG.size * (len(tags) + 4)
    names_at = symbols_at + elf.SYMBOL.size
    size, tags_size = names_at + len(names), symbols_at - tags_at
    tags += [(elf.DT_STRTAB, names_at), (elf.DT_STRSZ, len(names)), (elf.DT_SYMTAB, symbols_at)]
    header = bytearray(plugin.read(0, elf.HEADER.size))
    struct.pack_into("<QQQ", header, 24, 0, elf.HEADER.size, 0)  # the entry, segments and sections
    struct.pack_into("<HHHH", header, 56, 3, 0, 0, 0)  # and how many there are
    access = elf.PF_R | elf.PF_W
    return b"".join(
        (
            header,
            elf.SEGMENT.pack(elf.PT_LOAD, access, 0, 0, 0, size, size, 1 << 16),
            elf.SEGMENT.pack(elf.PT_DYNAMIC, access, *[tags_at] * 3, tags_size, tags_size, 8),
            elf.SEGMENT.pack(elf.PT_GNU_STACK, access, 0, 0, 0, 0, 0, 16),
            *(elf.TAG.pack(*tag) for tag in (*tags, (0, 0))),
            bytes(elf.SYMBOL.size),
            names,
        )
    )
