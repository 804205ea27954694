"""Finds DLLs for a build, and copies them under names that no other DLL has."""

import os
import string
from collections.abc import Callable, Iterator, Mapping, Sequence

from pyffiops.errors import LoadError
from pyffiops.platforms import copying, system
from pyffiops.platforms.files import FileBytes, opened, read
from pyffiops.platforms.windows.binary import ABI3_SUFFIX, is_library_name
from pyffiops.platforms.windows.dependencies import REDISTRIBUTED, RUNTIMES
from pyffiops.platforms.windows.pe import PeFile

_DIGITS = string.digits + string.ascii_lowercase
_PROCESSORS = ("x64", "x86_64")
_FIX = "under another name"


def _linked_names(name: str) -> list[str]:
    """Return what a linker may take for `-lNAME`: an import library or an archive."""
    return [f"{name}.lib", f"lib{name}.dll.a", f"lib{name}.lib", f"lib{name}.a"]


def candidates(name: str, folders: Sequence[str]) -> list[str]:
    names = [f"{name}.dll", f"lib{name}.dll", *_linked_names(name)]
    return [os.path.join(folder, each) for folder in folders for each in names]


def _homes(folder: str, kind: str) -> list[str]:
    """An installed library has its DLL in `bin` and what links to it in `lib`, or in a folder
    for the processor below those. Given one's folder, return where the other may be."""
    parent, name = os.path.split(folder)
    root = os.path.dirname(parent) if name.lower() in _PROCESSORS else parent
    others = [os.path.join(root, kind, *below) for below in ((), *zip(_PROCESSORS))]
    return list(filter(os.path.isdir, (folder, *others)))


def _imports_from(library: bytes, name: str) -> bool:
    """Return whether an import library, in lower case, is that of a DLL."""
    return os.fsencode(f"\0{name.lower()}\0") in library


def find(name: str, folders: Sequence[str]) -> str | None:
    """Return the DLL that `-lNAME` means, unless it is an archive, or the DLL is elsewhere."""
    found = next(filter(os.path.isfile, candidates(name, folders)), None)
    if not found or is_library_name(found):
        return found
    library = read(found).lower()
    for home in _homes(os.path.dirname(found), "bin"):
        for each in filter(is_library_name, sorted(os.listdir(home))):
            if _imports_from(library, each):
                return os.path.join(home, each)
    return None


def to_link(path: str) -> str:
    """Return a DLL's import library, or else the DLL, which only MinGW's linkers take."""
    folder, name = os.path.split(path)
    stem = os.path.splitext(name)[0].lower().removeprefix("lib")  # and perhaps a version
    for home in _homes(folder, "lib"):
        for each in sorted(os.listdir(home), key=len, reverse=True):
            own, library = each.lower().removeprefix("lib"), os.path.join(home, each)
            may_be_it = own.endswith((".lib", ".a")) and stem.startswith(own.partition(".")[0])
            if may_be_it and _imports_from(read(library).lower(), name):
                return library
    return path


def needed_by(path: str) -> list[str]:
    """Return the names of the DLLs that one needs, except those that Python brings."""
    try:
        with opened(path) as descriptor:
            names = PeFile(FileBytes(descriptor)).needed if is_library_name(path) else []
            return [name for name in names if not name.startswith(RUNTIMES)]
    except LoadError:  # something that the linker will report
        return []


def needed_beside(
    paths: Sequence[str], are_copied: bool, tried: list[str], known: Sequence[str] = ()
) -> list[str]:
    def needs(path: str) -> Iterator[copying.Need]:
        for name in needed_by(path):
            yield copying.Need(name, [os.path.join(os.path.dirname(path), os.path.basename(name))])

    system_folders = set(map(os.path.normcase, system.LIBRARY_FOLDERS))
    own = [p for p in paths if os.path.normcase(os.path.dirname(p)) not in system_folders]
    return copying.needed_beside(own, set(map(soname, (*paths, *known))), tried, needs, resolve=str)


def soname(path: str) -> str:
    """Return the name under which a plugin will ask for a DLL."""
    return os.path.basename(path).lower()


def by_name(paths: Sequence[str]) -> dict[str, str]:
    return copying.by_name(paths, soname, _FIX)


def folders_of(libraries: Mapping[str, str]) -> list[str]:
    """Return the folders in which a plugin finds these DLLs where they are."""
    folders = [os.path.dirname(path) for path in libraries.values()]
    for name, path in libraries.items():
        found = next(filter(os.path.exists, (os.path.join(f, name) for f in folders)), path)
        copying.require_same(name, path, found, _FIX)
    return folders


def bind(plugin: str, own: Sequence[str], shared: Sequence[str]) -> None:
    """Have a linked plugin use DLLs where they are, which its search path already does."""


def wheel_platform(tag: str, folder: str) -> str:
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
    files = {name: PeFile(read(source), source) for name, source in sources.items()}
    module = PeFile(plugin, path)
    used = ["", *(name for name in files if not name.startswith(REDISTRIBUTED))]
    for name in used:
        used += [n for n in files.get(name, module).needed if n in files and n not in used]
    files = {name: file for name, file in files.items() if name in used}
    if path.endswith(ABI3_SUFFIX):  # Python opens it, and would give it any DLL of that name
        clashing = [n for n in files if not _may_be_opened_by_name(n, {**files, "": module})]
    else:
        clashing = copying.clashing(path, files, needed_by, is_our_copy)
    return copying.copies(path, module, folder, files, clashing, _DIGITS)


def _may_be_opened_by_name(name: str, files: Mapping[str, PeFile]) -> bool:
    """Return whether another file holds the name as text, in ASCII or UTF-16, or loads it late."""
    others = (file.renamed({name: "-"}).lower() for own, file in files.items() if own != name)
    forms = [f"{name}\0".encode(encoding, "replace") for encoding in ("ascii", "utf-16-le")]
    return any(form in data for data in others for form in forms)
