"""What the systems share in finding the libraries that travel with a plugin, and naming copies."""

import filecmp
import os
import zlib
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import NamedTuple, Protocol

from pyffiops.errors import BuildError
from pyffiops.platforms.files import Bytes, read


class Library(Protocol):
    data: Bytes

    @property
    def needed(self) -> list[str]: ...

    def renamed(self, names: Mapping[str, str], /) -> bytes: ...


class Need(NamedTuple):
    """A library that another needs, and the paths at which it may be."""

    name: str
    candidates: Sequence[str]
    found_unaided: Collection[str] = ()
    """The candidates that the loader will find by itself."""


def needed_beside(
    paths: Sequence[str],
    seen: set[str],
    tried: list[str],
    needs: Callable[[str], Iterable[Need]],
    resolve: Callable[[str], str] = os.path.realpath,
) -> list[str]:
    """Follow what each library `needs`, except the names in `seen`, and return what is found."""
    queue = list(paths)
    for path in queue:
        for name, candidates, found_unaided in needs(path):
            if name not in seen:
                tried += candidates
                found = next(filter(os.path.isfile, candidates), None)
                if found and found not in found_unaided:
                    seen.add(name)
                    folder = resolve(os.path.dirname(found))
                    queue.append(os.path.join(folder, os.path.basename(name)))
    return queue[len(paths) :]


def by_name(paths: Sequence[str], name_of: Callable[[str], str], fix: str) -> dict[str, str]:
    found: dict[str, str] = {}
    for path in paths:
        name = name_of(path)
        require_same(name, path, found.setdefault(name, path), fix)
    return found


def require_same(name: str, path: str, found: str, fix: str) -> None:
    if not os.path.samefile(found, path) and not filecmp.cmp(found, path, shallow=False):
        raise BuildError(
            f"{found} would be loaded in the place of {path}, since both are known as {name}. "
            f"Remove one, or link it again {fix}."
        )


def clashing(
    path: str,
    files: Mapping[str, Library],
    needed_by: Callable[[str], Collection[str]],
    is_our_copy: Callable[[str], bool],
) -> list[str]:
    """Return the names under which libraries cannot lie beside a plugin, since a different file
    has the name and must stay. `needed_by` gives the names that any file needs."""
    folder, plugin = os.path.split(path)

    def must_stay(name: str) -> bool:
        users = {e for e in os.listdir(folder) if name in needed_by(os.path.join(folder, e))}
        return not is_our_copy(os.path.join(folder, name)) or bool(users - files.keys() - {plugin})

    taken = [n for n in files if os.path.lexists(os.path.join(folder, n)) and must_stay(n)]
    found = [name for name in taken if read(os.path.join(folder, name)) != files[name].data]
    for renamed in found:  # which changes each library that needs it
        found += [name for name in taken if name not in found and renamed in files[name].needed]
    return found


def copies(
    path: str,
    plugin: Library,
    folder: str,
    files: Mapping[str, Library],
    to_rename: Iterable[str],
    digits: str,
) -> dict[str, bytes]:
    """Return the files to write, where a process takes any loaded library of the wanted name."""
    names = {name: _unique_name(name, files, digits) for name in to_rename}
    libraries = {os.path.join(folder, names.get(n, n)): f.renamed(names) for n, f in files.items()}
    return {**libraries, path: plugin.renamed(names)}


def _unique_name(name: str, files: Mapping[str, Library], digits: str) -> str:
    """Put a digest in the place of `lib`. A longer name would not fit in the files that need it."""
    used = [name]
    for each in used:
        used += [other for other in files[each].needed if other in files and other not in used]
    number = zlib.crc32(b"".join(files[each].data[:] for each in used))
    count, base = min(3, len(name.partition(".")[0])), len(digits)
    return "".join(digits[number // base**place % base] for place in range(count)) + name[count:]
