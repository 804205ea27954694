"""Reads binaries from disk, whatever their format."""

import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from types import SimpleNamespace

from pyffiops.errors import LoadError

TABLE_SYMBOL = "pyffiops_op_table"

_FLAGS = os.O_RDONLY | getattr(os, "O_NONBLOCK", 0) | getattr(os, "O_BINARY", 0)
_OTHER_FORMATS = (
    (b"version https://git-lfs", "is a Git LFS pointer, not the library. Run `git lfs pull`"),
    (b"!<arch>", "is a static archive. Link it into a library: `pyffiops build FILE -o LIB`"),
    (b"PK\x03\x04", "is a zip archive or a wheel. Install or unpack it first"),
    (b"\x1f\x8b", "is gzip data. Unpack it first"),
)


class ObjectFile(SimpleNamespace):  # a named tuple would slow every start
    kind: str
    """`object`, `shared` or `program`."""
    machine: str
    defined: set[str]
    undefined: set[str]
    sections: list[bytes]
    is_intermediate: bool
    """Whether its code, and so what it needs, is settled only as it is linked."""


class FileBytes:
    """Slices of an open file. Unlike a mapping, it survives the file being truncated."""

    def __init__(self, descriptor: int) -> None:
        self._descriptor, self._size = descriptor, os.fstat(descriptor).st_size

    def __len__(self) -> int:
        return self._size

    def __getitem__(self, span: slice, /) -> bytes:
        start, stop, _ = span.indices(self._size)
        os.lseek(self._descriptor, start, os.SEEK_SET)
        data = os.read(self._descriptor, max(stop - start, 0))
        while data and len(data) < stop - start and (rest := self[start + len(data) : stop]):
            data += rest  # one read gives at most 2 GiB
        return data


class Slice:
    """Part of a file."""

    def __init__(self, data: "Bytes", offset: int, size: int) -> None:
        self._data, self._offset, self._size = data, offset, size

    def __len__(self) -> int:
        return self._size

    def __getitem__(self, span: slice, /) -> bytes:
        start, stop, _ = span.indices(self._size)
        return self._data[self._offset + start : self._offset + stop]


Bytes = bytes | FileBytes | Slice


def damaged(name: str, reason: str) -> LoadError:
    return LoadError(f"{name} is damaged: {reason}. Copy or build it again.")


def check_span(data: Bytes, name: str, offset: int, size: int) -> None:
    if size and offset + size > len(data):
        raise LoadError(
            f"{name} is truncated: it has {len(data)} bytes, but refers to byte "
            f"{offset + size}. Copy or build it again."
        )


def read_span(data: Bytes, name: str, offset: int, size: int) -> bytes:
    check_span(data, name, offset, size)
    found = data[offset : offset + size] if size else b""
    if len(found) != size:
        raise LoadError(f"{name} was truncated while it was being read.")
    return found


def not_a_plugin(name: str, hidden_by: str | None) -> LoadError:
    """Refuse a library that has no table. If it has records, say what may have hidden it."""
    fix = "Declare ops with PFO_OP from <pyffiops.h>, or wrap functions with Plugin.op."
    if hidden_by:
        fix = f"It declares ops, so {hidden_by} must have hidden it."
    return LoadError(
        f"{name} is not a pyffiops plugin: it exports no {TABLE_SYMBOL} of its own. {fix}"
    )


def require_machine(name: str, machine: str, here: str) -> None:
    if machine != here:
        raise LoadError(
            f"{name} was built for another architecture, {machine}, but this is {here}. "
            "Rebuild it here."
        )


@contextmanager
def opened(path: str) -> Iterator[int]:
    """Yield a descriptor of the regular file at `path`."""
    try:
        descriptor = os.open(path, _FLAGS)
    except FileNotFoundError:
        what = "is a link to nothing" if os.path.islink(path) else "does not exist"
        raise LoadError(f"{path} {what}.") from None
    except (OSError, ValueError) as error:
        if os.path.isdir(path):  # which Windows does not open
            raise LoadError(f"{path} is a folder, so it is not a shared library.") from None
        raise LoadError(f"{path} cannot be opened: {getattr(error, 'strerror', error)}.") from None
    try:
        mode = os.fstat(descriptor).st_mode
        if not stat.S_ISREG(mode):
            what = "a folder" if stat.S_ISDIR(mode) else "not a regular file"
            raise LoadError(f"{path} is {what}, so it is not a shared library.")
        yield descriptor
    finally:
        os.close(descriptor)


def read(path: str) -> bytes:
    """Return a file's content, or nothing if it cannot be read."""
    try:
        with open(path, "rb") as file:
            return file.read()
    except OSError:
        return b""


def refusal(start: bytes) -> str:
    """Say what a file that is no system's binary is, given its first bytes."""
    if not start:
        return "is empty. Copy or build it again"
    for magic, description in _OTHER_FORMATS:
        if start.startswith(magic):
            return description
    kind = "of no known format" if b"\0" in start else "a text file"
    return f"is {kind}, so it is not a library or an object"
