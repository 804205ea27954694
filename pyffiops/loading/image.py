"""The identity of a loaded library's file: where it was, and what it held."""

from __future__ import annotations

import os
from functools import cached_property

from pyffiops.errors import LoadError
from pyffiops.platforms.files import FileBytes, opened


def _stamp_of(descriptor: int) -> tuple[int, int]:
    status = os.fstat(descriptor)
    return status.st_size, status.st_mtime_ns


class Image:
    """A loose library's content is kept, since its file may change. An installed one's is not."""

    is_launches = False
    """Whether it is a plugin of only launches, and so no shared library."""

    def __init__(self, path: str, descriptor: int, module: str | None, content: bytes | None):
        self.path, self.module, self._content = path, module, content
        self._stamp = _stamp_of(descriptor)

    @property
    def content(self) -> bytes:
        if self._content is not None:
            return self._content
        with opened(self.path) as descriptor:
            if _stamp_of(descriptor) != self._stamp:
                raise LoadError(f"{self.path} has changed since it was loaded. Register it again.")
            return FileBytes(descriptor)[:]

    @cached_property
    def digest(self) -> str:
        """The SHA-256 of the content, in hexadecimal."""
        import hashlib  # only on use: it takes a tenth of the time that registering may

        return hashlib.sha256(self.content).hexdigest()

    @cached_property
    def compressed(self) -> bytes:
        """The content for pickles, which a scheduler may make of one op thousands of times."""
        import zlib

        return zlib.compress(self.content, 1)

    def matches(self, descriptor: int) -> bool:
        """Return whether an open file has this content."""
        if self._content is None:
            return _stamp_of(descriptor) == self._stamp
        return FileBytes(descriptor)[:] == self._content
