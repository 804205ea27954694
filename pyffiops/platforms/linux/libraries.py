"""Finds shared libraries for a build, and copies them under names that no other library has."""

import os
import re
import string
from collections.abc import Callable, Iterator, Mapping, Sequence

from pyffiops.errors import BuildError, LoadError
from pyffiops.platforms import copying
from pyffiops.platforms.files import FileBytes, opened, read
from pyffiops.platforms.linux import system
from pyffiops.platforms.linux.binary import is_library_name
from pyffiops.platforms.linux.elf import ElfFile

_DIGITS = string.digits + string.ascii_letters
_FIX = "with another -Wl,-soname"
_RUNTIMES = ("libc.so", "libm.so", "libstdc++.so", "libgcc_s.so", "libpython", "ld-linux")


def candidates(name: str, folders: Sequence[str]) -> list[str]:
    return [f"{folder}/lib{name}{suffix}" for folder in folders for suffix in (".so", ".a")]


def find(name: str, folders: Sequence[str]) -> str | None:
    """Return the shared library that `-lNAME` means, unless it is an archive or a stub."""
    versioned = re.compile(rf"lib{re.escape(name)}\.so(\.\d+)+")
    for folder in filter(os.path.isdir, folders):
        listed = os.listdir(folder)
        newest = sorted(filter(versioned.fullmatch, listed), key=lambda n: (-n.count("."), n))[-1:]
        for file_name in (f"lib{name}.so", *newest, f"lib{name}.a"):
            if file_name in listed:
                is_real = not file_name.endswith(".a") and not folder.endswith("/stubs")
                return os.path.join(folder, file_name) if is_real else None
    return None


def _dynamic_names(path: str) -> tuple[str, list[str], list[str]]:
    """Return a library's soname, the names that it needs, and where it looks for them."""
    try:
        with opened(path) as descriptor:
            file = ElfFile(FileBytes(descriptor))
            rpath, runpath = file.search_path()
            return file.soname or "", file.needed, [*rpath, *runpath]
    except LoadError:  # a linker script, or something that the linker will report
        return "", [], []


def needed_by(path: str) -> list[str]:
    """Return the names of the libraries that one needs, except the language's runtimes."""
    names = _dynamic_names(path)[1] if is_library_name(os.path.basename(path)) else []
    return [name for name in names if not name.startswith(_RUNTIMES)]


def soname(path: str) -> str:
    return _dynamic_names(path)[0]


def needed_beside(
    paths: Sequence[str], are_copied: bool, tried: list[str], known: Sequence[str] = ()
) -> list[str]:
    def needs(path: str) -> Iterator[copying.Need]:
        _, needed, search_path = _dynamic_names(path)
        beside = [os.path.dirname(path), os.path.dirname(os.path.realpath(path))]
        folders = [f.replace("$ORIGIN", beside[0]) for f in search_path]
        fixed = [f for f in folders if not are_copied or (f in search_path and f not in beside)]
        for name in needed:
            if "/" not in name and not name.startswith(_RUNTIMES):
                options = [os.path.join(folder, name) for folder in (*folders, *beside)]
                yield copying.Need(
                    name, options, [p for p in options if os.path.dirname(p) in fixed]
                )

    system_folders = tuple(f"{folder}/" for folder in system.LIBRARY_FOLDERS)
    own = [path for path in paths if not os.path.realpath(path).startswith(system_folders)]
    seen = {name for path in (*paths, *known) for name in (os.path.basename(path), soname(path))}
    return copying.needed_beside(own, seen, tried, needs)


def _file_name(path: str) -> str:
    name = soname(path) or os.path.basename(path)
    if "/" in name or name.startswith("."):
        raise BuildError(f"{path} has the soname {name!r}, which is not a file's name.")
    return name


def by_name(paths: Sequence[str]) -> dict[str, str]:
    return copying.by_name(paths, _file_name, _FIX)


def folders_of(libraries: Mapping[str, str]) -> list[str]:
    """Return the folders in which a plugin finds these libraries where they are."""
    folders = []
    for name, path in libraries.items():
        beside = map(os.path.dirname, (path, os.path.realpath(path)))
        folder = next((each for each in beside if os.path.exists(f"{each}/{name}")), None)
        if folder is None:
            raise BuildError(
                f"{path} will be looked for by its soname, {name}, but its folder has no such "
                f"file. Make a link there: ln -s {os.path.basename(path)} {name}"
            )
        folders.append(folder)
        found = next(filter(os.path.exists, (f"{f}/{name}" for f in folders)))
        copying.require_same(name, path, found, _FIX)
    return folders


def bind(plugin: str, own: Sequence[str], shared: Sequence[str]) -> None:
    """Have a linked plugin use libraries where they are, which its rpath already does."""


def wheel_platform(tag: str, folder: str) -> str:
    """Return the tag for a wheel of these files. A manylinux one is for auditwheel to give."""
    return tag


def copies(
    path: str,
    plugin: bytes,
    folder: str,
    sources: Mapping[str, str],
    is_our_copy: Callable[[str], bool],
) -> dict[str, bytes]:
    if not sources:
        return {path: plugin}
    files = {name: ElfFile(read(source), source) for name, source in sources.items()}
    if folder == os.path.dirname(path):
        clashing = copying.clashing(path, files, needed_by, is_our_copy)
    else:  # Python opens a package's module itself, and would give it any library of that name
        clashing = [name for name in files if not _may_be_opened_by_name(name, plugin, files)]
    return copying.copies(path, ElfFile(plugin), folder, files, clashing, _DIGITS)


def _may_be_opened_by_name(name: str, plugin: bytes, files: Mapping[str, ElfFile]) -> bool:
    others = (symbol for other, file in files.items() if other != name for symbol in file.undefined)
    return plugin.count(os.fsencode(f"{name}\0")) > 1 or any(s.name == "dlopen" for s in others)
