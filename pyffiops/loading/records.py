"""Splits a plugin's metadata into records, as <pyffiops/abi.h> lays them out."""

from __future__ import annotations

import re
import struct
from collections.abc import Iterator

from pyffiops.errors import LoadError
from pyffiops.loading.preflight import require_version

PLUGIN, OP, KERNEL, TYPED_KERNEL, GRAD, SHAPE, TRAIT = range(1, 8)

_STRING_COUNTS = {PLUGIN: 2, OP: 3, KERNEL: 3, TYPED_KERNEL: 3, GRAD: 2, SHAPE: 1, TRAIT: 2}
_HEADER = struct.Struct("<4sIHH")
_NOT_PADDING = re.compile(rb"[^\0]")


def split(data: bytes, name: str) -> Iterator[tuple[int, int, list[str]]]:
    """Yield the offset, the kind and the strings of each record of a kind that we know."""
    position = 0
    while start := _NOT_PADDING.search(data, position):
        offset = start.start()
        magic, size, version, kind = _HEADER.unpack(
            data[offset : offset + _HEADER.size].ljust(_HEADER.size, b"\0")
        )
        position = offset + size
        if magic != b"PFOR" or size < _HEADER.size or position > len(data):
            raise LoadError(f"{name} is damaged: its metadata has no record at byte {offset}.")
        require_version(name, version)
        if count := _STRING_COUNTS.get(kind):
            strings = data[offset + _HEADER.size : position].split(b"\0", count)
            if len(strings) <= count:
                raise LoadError(f"{name} is damaged: the record at byte {offset} is cut short.")
            yield offset, kind, [string.decode(errors="replace") for string in strings[:count]]
