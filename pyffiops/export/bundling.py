"""Copies a plugin and the libraries that it needs, so that they load from one folder."""

from __future__ import annotations

import ctypes
import os
import re
import subprocess
from collections import Counter
from collections.abc import Iterator

from pyffiops.errors import BuildError
from pyffiops.platforms.files import read
from pyffiops.platforms.linux import dependencies, elf, libraries, symbols
from pyffiops.platforms.linux.elf import ElfFile

PLUGIN, ROOT = "plugin.so", "root.so"
_PROTECTED = 3

# A process can have only one of each of these: they belong to the system, or to a GPU's driver.
_NOT_COPIED = re.compile(
    r"ld-linux.*|ld64\..*|lib(c|m|mvec|dl|rt|pthread|util|resolv|stdc\+\+|gcc_s|(a|t|ub|l|hwa)san"
    r"|cuda|nvidia-[\w-]+|amdhip64|hsa-runtime64)\.so.*"
)


def bundle(path: str, content: bytes) -> dict[str, bytes]:
    """Return the files by name. `ROOT`, if there is one, is what finds the others."""
    plugin = _without_python(ElfFile(content, path))
    needed = _needed(path, ElfFile(plugin))
    copies = libraries.copies(PLUGIN, plugin, ".", needed, lambda _: False)
    files = {os.path.basename(name): _without_search_path(data) for name, data in copies.items()}
    files = _protected(files)
    if needed:
        # Needing each by its path puts it before any other of its name. The RPATH is inherited.
        wanted = [PLUGIN]
        for name in wanted:
            wanted += [n for n in ElfFile(files[name]).needed if n in files and n not in wanted]
        paths = [os.fsencode(f"$ORIGIN/{name}") for name in wanted]
        files[ROOT] = dependencies.root(ElfFile(plugin), paths, b"$ORIGIN")
    return files


def _without_python(plugin: ElfFile) -> bytes:
    """A packaged plugin is also an extension module, whose entry point is never called here."""
    used = [each for each in plugin.undefined if re.match(r"_?Py[A-Z_]", each.name)]
    if used and not any(each.name.startswith("PyInit_") for each in plugin.defined):
        raise BuildError(f"{plugin.name} uses {used[0].name}, so it cannot run without Python.")
    return plugin.weakened(used)


def _needed(path: str, plugin: ElfFile) -> dict[str, str]:
    """Return the path of each library to copy, by the name under which it is asked for."""
    found: dict[str, str] = {}
    queue = [(path, plugin)]
    resolved: dict[str, str] = {}
    for user, file in queue:
        wanted = [name for name in file.needed if not _NOT_COPIED.fullmatch(name)]
        if any(name not in resolved for name in wanted):
            resolved = _resolve(user) | resolved
        for name in wanted:
            if name.startswith("libpython") or "/" in name:
                raise BuildError(f"{user} needs {name}, which cannot be moved with it.")
            if name not in resolved:
                raise BuildError(
                    f"{user} needs {name}, a missing dependency. Install it, or add its folder to "
                    "LD_LIBRARY_PATH."
                )
        opened = {} if user == path else dict(_opened_by(user, file))
        for name, place in (*((name, resolved[name]) for name in wanted), *opened.items()):
            if name not in found:
                found[name] = place
                queue.append((place, ElfFile(read(place), place)))
    return found


def _resolve(path: str) -> dict[str, str]:
    """Ask the dynamic linker where it finds each library."""
    environment = {name: value for name, value in os.environ.items() if name != "LD_PRELOAD"}
    listing = subprocess.run(["ldd", path], capture_output=True, env=environment, check=False)
    return dict(re.findall(r"(?m)^\t(\S+) => (/.*) \(0x\w+\)$", os.fsdecode(listing.stdout)))


def _opened_by(path: str, file: ElfFile) -> Iterator[tuple[str, str]]:
    """Yield the parts of itself that a library opens as it runs, as libcudnn does libcudnn_ops."""
    if not any(symbol.name == "dlopen" for symbol in file.undefined):
        return
    folder, own = os.path.split(path)
    stem, _, version = own.partition(".")
    for name in sorted(os.listdir(folder)):
        if re.fullmatch(rf"{re.escape(stem)}[_-][\w-]+\.{re.escape(version)}", name):
            yield name, os.path.join(folder, name)


def _protected(files: dict[str, bytes]) -> dict[str, bytes]:
    """Have each library use its own symbols, though the program or another export has those names.

    What several of them define, or the C library does too, stays the dynamic linker's choice.
    """
    parsed = {name: ElfFile(data) for name, data in files.items()}
    own = {name: symbols.own_symbols(file) for name, file in parsed.items()}
    counts = Counter(symbol for found in own.values() for symbol in {each.name for each in found})
    libc, changed = ctypes.CDLL("libc.so.6"), {}
    for name, file in parsed.items():
        data = bytearray(file.weakened(symbols.unique(file)))
        table = file.offset_of(dict(file.tags)[elf.DT_SYMTAB], elf.SYMBOL.size)
        for symbol in own[name]:
            if counts[symbol.name] == 1 and not hasattr(libc, symbol.name):
                data[table + symbol.number * elf.SYMBOL.size + 5] |= _PROTECTED  # st_other
        changed[name] = bytes(data)
    return changed


def _without_search_path(data: bytes) -> bytes:
    file, changed = ElfFile(data), bytearray(data)
    kept = [tag for tag in file.tags if tag[0] not in (elf.DT_RPATH, elf.DT_RUNPATH)]
    table = b"".join(elf.TAG.pack(*tag) for tag in kept).ljust(len(file.tags) * elf.TAG.size, b"\0")
    start = next(each.offset for each in file.segments if each.type == elf.PT_DYNAMIC)
    changed[start : start + len(table)] = table
    return bytes(changed)
