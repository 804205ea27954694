"""Finds shared libraries for a build, and has a plugin name each of its own by a path.

dyld takes any loaded library for `@rpath/NAME`, and seeks a bare name in the working folder. A
path, whether absolute or from `@loader_path`, can mean only one file.
"""

import os
import re
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path

from pyffiops.errors import BuildError, LoadError
from pyffiops.platforms import copying
from pyffiops.platforms.files import FileBytes, opened, read
from pyffiops.platforms.macos import dependencies, editing, macho, target
from pyffiops.platforms.macos.binary import is_library_name

_SUFFIXES = (".dylib", ".so", ".tbd", ".a")


def candidates(name: str, folders: Sequence[str]) -> list[str]:
    return [f"{folder}/lib{name}{suffix}" for folder in folders for suffix in _SUFFIXES]


def find(name: str, folders: Sequence[str]) -> str | None:
    """Return the shared library that `-lNAME` means, unless it is an archive or a stub."""
    versioned = re.compile(rf"lib{re.escape(name)}(\.\d+)+\.dylib")
    for folder in filter(os.path.isdir, folders):
        listed = os.listdir(folder)
        newest = sorted(filter(versioned.fullmatch, listed), key=lambda n: (-n.count("."), n))[-1:]
        for file_name in (*(f"lib{name}{suffix}" for suffix in _SUFFIXES), *newest):
            if file_name in listed:
                return os.path.join(folder, file_name) if is_library_name(file_name) else None
    return None


def _dynamic_names(path: str) -> tuple[str, list[str], list[str]]:
    """Return a library's install name, the names that it needs, and where it looks for them."""
    try:
        with opened(path) as descriptor:
            file = macho.for_machine(FileBytes(descriptor), path, target.machines()[0])
            return file.install_name or "", file.needed, dependencies.rpaths(file, path)
    except LoadError:  # something that the linker will report
        return "", [], []


def soname(path: str) -> str:
    """Return the install name."""
    return _dynamic_names(path)[0]


def needed_by(path: str) -> list[str]:
    """Return the file names of the libraries that one needs."""
    names = _dynamic_names(path)[1] if is_library_name(os.path.basename(path)) else []
    return [os.path.basename(n) for n in names if not n.startswith(dependencies.SYSTEM_FOLDERS)]


def _file_name(path: str) -> str:
    return os.path.basename(soname(path) or path)


def needed_beside(
    paths: Sequence[str], are_copied: bool, tried: list[str], known: Sequence[str] = ()
) -> list[str]:
    def needs(path: str) -> Iterator[copying.Need]:
        _, needed, rpaths = _dynamic_names(path)
        folders = dict.fromkeys(map(os.path.dirname, (path, os.path.realpath(path))))
        for name in needed:
            if name.startswith(dependencies.SYSTEM_FOLDERS):
                continue
            file_name, sought = os.path.basename(name), dependencies.candidates(name, path, rpaths)
            beside = [os.path.join(folder, file_name) for folder in folders]
            if any(map(os.path.isfile, sought)) and not are_copied:
                yield copying.Need(file_name, sought, sought)
            else:
                yield copying.Need(file_name, beside if os.path.isabs(name) else sought + beside)

    return copying.needed_beside(paths, set(map(_file_name, (*paths, *known))), tried, needs)


def by_name(paths: Sequence[str]) -> dict[str, str]:
    """Return libraries by the last part of their install names."""
    for path in paths:
        if _file_name(path)[:1] in ("", "."):
            raise BuildError(f"{path} has the install name {soname(path)!r}, which is no file's.")
    return copying.by_name(paths, _file_name, "with another -install_name")


def folders_of(libraries: Mapping[str, str]) -> list[str]:
    """Return the folders in which these libraries may find each other where they are."""
    return [os.path.dirname(path) for path in libraries.values()]


def bind(plugin: str, own: Sequence[str], shared: Sequence[str]) -> None:
    """Have a linked plugin use libraries where they are.

    For a `shared` one, which may be a runtime, a loaded library of the same install name will do.
    """
    names = {soname(path): path for path in own}
    for path in shared:
        name = soname(path)
        if not name.startswith("@rpath/") and not (os.path.isabs(name) and os.path.isfile(name)):
            names[name] = path
    if needed := {name: names[name] for name in _dynamic_names(plugin)[1] if name in names}:
        data = editing.renamed(read(plugin), os.path.basename(plugin), needed)
        os.unlink(plugin)  # the kernel remembers a file's signature
        Path(plugin).write_bytes(data)


def copies(
    path: str,
    plugin: bytes,
    folder: str,
    sources: Mapping[str, str],
    is_our_copy: Callable[[str], bool],
) -> dict[str, bytes]:
    if not sources:
        return {path: plugin}
    contents = {name: read(source) for name, source in sources.items()}
    way = os.path.relpath(folder, os.path.dirname(path)).replace(os.sep, "/")
    # A folder that is not the plugin's alone may have the originals, or another plugin's copies.
    mark = f"-{zlib.crc32(b''.join(contents.values())):08x}" if way == "." else ""
    names = {name: re.sub(r"(?=\.|$)", mark, name, count=1) for name in sources}

    def changed(data: bytes, label: str, prefix: str, own: str | None) -> bytes:
        needed = {
            name: prefix + names[os.path.basename(name)]
            for file in macho.each_processor(data, label)
            for name in file.needed
            if os.path.basename(name) in names and not name.startswith(dependencies.SYSTEM_FOLDERS)
        }
        return editing.renamed(data, label, needed, own and prefix + own)

    files = {
        os.path.join(folder, names[name]): changed(
            data, sources[name], "@loader_path/", names[name]
        )
        for name, data in contents.items()
    }
    return {**files, path: changed(plugin, path, f"@loader_path/{way}/".replace("/./", "/"), None)}


def wheel_platform(tag: str, folder: str) -> str:
    """Return the tag that is true of a wheel's libraries, where `tag` is that of its Python."""
    libraries = [
        {file.machine: file for file in macho.each_processor(path.read_bytes(), str(path))}
        for path in sorted(Path(folder).rglob("*"))
        if is_library_name(path.name) and path.is_file()
    ]
    if not libraries:
        return tag
    machines = [each for each in target.machines() if all(each in files for files in libraries)]
    if not machines:
        raise BuildError("the wheel's libraries have no processor in common. Check ARCHFLAGS.")
    versions = [
        version
        for files in libraries
        for machine in machines
        if (version := files[machine].platforms.get(macho.PLATFORM_MACOS))
        and (version > target.OLDEST or machine == "x86_64")  # every Mac with arm64 has OLDEST
    ]
    major, minor = max(versions, default=target.OLDEST)
    kind = "universal2" if len(machines) > 1 else target.apple_name(machines[0])
    return f"macosx_{major}_{minor if major < 11 else 0}_{kind}"  # pip knows no other tags
