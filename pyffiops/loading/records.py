"""Splits a plugin's metadata into records, as <pyffiops/abi.h> lays them out."""

import struct
from collections.abc import Iterator
from typing import NamedTuple

from pyffiops.errors import LoadError
from pyffiops.loading.preflight import require_version

PLUGIN, OP, KERNEL, TYPED_KERNEL, GRAD, SHAPE, TRAIT = range(1, 8)

_STRING_COUNTS = {PLUGIN: 2, OP: 3, KERNEL: 3, TYPED_KERNEL: 3, GRAD: 2, SHAPE: 1, TRAIT: 2}
_HEADER = struct.Struct("<4sIHH")


class Record(NamedTuple):
    offset: int
    kind: int
    strings: list[str]


def split(data: bytes, name: str) -> Iterator[tuple[str, Record]]:
    """Yield each record of a kind that we know, after the name of its op or plugin."""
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
        require_version(name, version)
        if count := _STRING_COUNTS.get(kind):
            strings = data[offset + start : position].decode(errors="replace").split("\0", count)
            if len(strings) <= count:
                raise LoadError(f"{name} is damaged: the record at byte {offset} is cut short.")
            yield strings[0], Record(offset, kind, strings[1:count])
