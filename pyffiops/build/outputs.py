"""Writes and removes libraries in the user's folders, and destroys only what a build put there."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Collection, Iterable, Mapping

from pyffiops.build.cache.store import Store, digest, file_digest, key_of, write_whole
from pyffiops.errors import BuildError, LoadError
from pyffiops.loading.records import LAUNCHES_MAGIC
from pyffiops.platforms import format_of, libraries
from pyffiops.platforms.files import TABLE_SYMBOL, read


def place(data: bytes, destination: str) -> bool:
    """Write a file by renaming, which is safe while the old one is loaded, unless it is there."""
    if _holds(destination, data):
        return False
    os.makedirs(os.path.dirname(destination) or ".", exist_ok=True)
    write_whole(destination, data, 0o777)
    return True


def _holds(path: str, data: bytes) -> bool:
    return os.path.isfile(path) and file_digest(path) == digest(data)


def _entry(path: str) -> str:
    """Return one spelling for a name in a folder, which may itself be a link."""
    folder, name = os.path.split(path)
    return os.path.normcase(os.path.join(os.path.realpath(folder), name))


class Output:
    """The place of a plugin, and of the copies of its shared libraries.

    `folder` holds those. `entry_point` is given for an extension module. `inputs` are the files
    that the build reads.
    """

    def __init__(
        self, path: str, folder: str, entry_point: str | None, inputs: Iterable[str], store: Store
    ) -> None:
        self.path, self.folder, self._entry_point, self._store = path, folder, entry_point, store
        self._inputs = {way(each) for each in inputs for way in (_entry, os.path.realpath)}

    def _is_input(self, path: str) -> bool:
        return _entry(path) in map(os.path.normcase, self._inputs)

    def holds_earlier_build(self) -> bool:
        """Return whether the file is a plugin, or this module. A damaged one counts."""
        if not os.path.isfile(self.path) or self._is_input(self.path):
            return False
        data = read(self.path)
        if data.startswith(LAUNCHES_MAGIC):
            return True
        try:
            format_of(data, self.path)
        except LoadError:
            return os.path.getsize(self.path) == 0
        return any(n.encode() in data for n in (TABLE_SYMBOL, self._entry_point or TABLE_SYMBOL))

    def require_replaceable(self) -> None:
        if self._is_input(self.path):
            raise BuildError(
                f"{self.path} is one of the inputs. Choose another name for the plugin."
            )
        if os.path.exists(self.path) and not self.holds_earlier_build():
            raise BuildError(
                f"{self.path} exists and is not a plugin, so it was not replaced. Remove it, or "
                "choose another name."
            )

    def is_our_copy(self, path: str) -> bool:
        """A copy is just like its original, so the cache remembers which ones a build wrote."""
        if self._is_input(path) or not os.path.isfile(path) or os.path.islink(path):
            return False
        if path in self._module_libraries():
            return True
        return any(v["id"] == file_digest(path) for v in self._store.variants(self._key(path)))

    def _key(self, path: str) -> str:
        return key_of("copy", _entry(path))

    def _module_libraries(self) -> list[str]:
        """Return what an earlier build of a module needs from its folder."""
        found = [self.path] if self._entry_point and self.holds_earlier_build() else []
        for each in found:
            paths = [os.path.join(self.folder, name) for name in libraries.needed_by(each)]
            paths = [path for path in paths if os.path.dirname(path) == self.folder]
            found += [path for path in paths if path not in found and os.path.isfile(path)]
        return found[1:]

    def _earlier_copies(self) -> list[str]:
        """Return those in a folder that no other plugin uses."""
        if self.folder == os.path.dirname(self.path) or not os.path.isdir(self.folder):
            return []
        paths = (os.path.join(self.folder, name) for name in sorted(os.listdir(self.folder)))
        return list(filter(self.is_our_copy, paths))

    def write(self, files: Mapping[str, bytes]) -> None:
        """Write the libraries and then the plugin, or nothing if another file is in the way."""
        self.require_replaceable()
        for path, data in files.items():
            is_free = path == self.path or not os.path.exists(path) or _holds(path, data)
            if not is_free and not self.is_our_copy(path):
                raise BuildError(
                    f"{path} is in the way of a library that {os.path.basename(self.path)} needs, "
                    "and no build put it there. Move it."
                )
        earlier = self._earlier_copies()
        for path, data in files.items():
            if place(data, path) and path != self.path:
                self._store.remember(self._key(path), {"id": digest(data), "output": ""})
        self._remove(earlier, kept=files)

    def remove(self) -> list[str]:
        """Remove an earlier build, and return its files."""
        paths = [*[self.path] * self.holds_earlier_build(), *self._earlier_copies()]
        self._remove(paths)
        return paths

    def _remove(self, paths: Iterable[str], kept: Collection[str] = ()) -> None:
        for path in paths:
            if path not in kept:
                os.unlink(path)
        if self.folder != os.path.dirname(self.path):
            with contextlib.suppress(OSError):  # unless it is empty
                os.rmdir(self.folder)
