"""Splits a plugin's metadata into records, as <pyffiops/abi.h> lays them out."""

import struct
from collections.abc import Iterator
from typing import Any

from pyffiops.errors import LoadError
from pyffiops.platforms import RUNNING, format_of
from pyffiops.platforms.files import Bytes

ABI_VERSION = 3
PLUGIN, OP, KERNEL, TYPED_KERNEL, GRAD, SHAPE, TRAIT, DEVICE, CLASS, PRECHECK = range(1, 11)
RENAMED_GRAD, JVP = 11, 12
GPU_CODE = 13
LAUNCHES_MAGIC = b"\x89PFO"
"""How the file of a plugin that has only launches begins."""

_STRING_COUNTS = {PLUGIN: 2, OP: 3, KERNEL: 3, TYPED_KERNEL: 3, GRAD: 2, SHAPE: 1, TRAIT: 2}
_STRING_COUNTS |= {DEVICE: 1, CLASS: 2, PRECHECK: 3, RENAMED_GRAD: 3, JVP: 3}
_STRING_COUNTS |= {GPU_CODE: 1}
_HEADER = struct.Struct("<4sIHH")


class Record:
    """`strings` are those after the name: the ones that its kind must have, then one more."""

    def __init__(self, offset: int, kind: int, strings: list[str]) -> None:
        self.offset, self.kind, self.strings = offset, kind, strings


def require_version(name: str, version: int) -> None:
    if version > ABI_VERSION:
        raise LoadError(
            f"{name} was built for plugin ABI version {version}, but this pyffiops knows versions "
            f"up to {ABI_VERSION}. Upgrade pyffiops, or rebuild the plugin with this one's headers."
        )
    if version < 1:
        raise LoadError(f"{name} is damaged: it states ABI version {version}.")


def read(data: Bytes, name: str, *, to_run: bool) -> tuple[bytes, Any]:
    """Return a plugin's records, and its file as its system's loader takes it, or None."""
    if data[0:4] == LAUNCHES_MAGIC:
        from pyffiops.loading import launches_file

        return launches_file.read(data, name), None
    binary = format_of(data, name, RUNNING if to_run else None)
    version, records, file = binary.read_plugin(data, name)
    require_version(name, version)
    if records is None:
        raise LoadError(f"{name} declares no ops. Use PFO_OP, and link every member of archives.")
    return records, file


def split(data: bytes, name: str) -> Iterator[tuple[bytes, int, int, int]]:
    """Yield the name, version, kind and offset of each record that may not be ignored."""
    padded, start, end = data + bytes(_HEADER.size), _HEADER.size, len(data)
    position = 0
    while position < end:
        offset = position
        if not data[offset]:
            gap = data[offset : offset + 64]
            position += len(gap) - len(gap.lstrip(b"\0"))
            continue
        magic, size, version, kind = _HEADER.unpack_from(padded, offset)
        position += size
        if magic != b"PFOR" or size < start or position > end:
            raise LoadError(f"{name} is damaged: its metadata has no record at byte {offset}.")
        if kind == PLUGIN or not version:
            require_version(name, version)
        if kind in _STRING_COUNTS or version > ABI_VERSION:
            yield data[offset + start : position].partition(b"\0")[0], version, kind, offset


def decode(data: bytes, name: str, offset: int) -> Record:
    """Return a record that `split` has found."""
    _, size, _, kind = _HEADER.unpack_from(data, offset)
    count = _STRING_COUNTS.get(kind, 0)
    text = data[offset + _HEADER.size : offset + size].decode(errors="replace")
    strings = text.split("\0", count + 1)[1:]
    if len(strings) < count:
        raise LoadError(f"{name} is damaged: the record at byte {offset} is cut short.")
    return Record(offset, kind, strings)


def body(data: bytes, offset: int) -> bytes:
    """Return all that follows the header of a record that `split` has found."""
    return data[offset + _HEADER.size : offset + _HEADER.unpack_from(data, offset)[1]]


def encode(kind: int, version: int, *strings: str | bytes) -> bytes:
    """Return a record, and zeros up to a multiple of 8 bytes. NULs join its strings."""
    text = b"\0".join(
        s if isinstance(s, bytes) else s.encode(errors="surrogateescape") for s in strings
    )
    record = _HEADER.pack(b"PFOR", _HEADER.size + len(text), version, kind) + text
    return record + bytes(-len(record) % 8)
