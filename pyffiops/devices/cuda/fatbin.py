"""Reads the container in which nvcc puts device code."""

import importlib
import struct
from collections.abc import Iterator
from typing import NamedTuple

_FATBIN = struct.Struct("<IHHQ")  # magic, version, header size, size of the images
# kind, version, header size, size, packed size, architecture, flags, unpacked size
_IMAGE = struct.Struct("<HHIQI8xI8xQ8xQ")
_FATBIN_MAGIC, _ARCH_SPECIFIC, _FAMILY_SPECIFIC = 0xBA55ED50, 1 << 20, 1 << 21
_LZ4, _ZSTD = 1 << 13, 1 << 15
MAGIC = _FATBIN_MAGIC.to_bytes(4, "little")
PTX, CUBIN = 1, 2


class Image(NamedTuple):
    kind: int
    architecture: str
    """Such as `90a`."""
    data: bytes
    packing: str
    """The package that unpacks it, if it is compressed."""
    unpacked_size: int

    def unpacked(self) -> bytes:
        """Raise ImportError if its package is missing, or that package's own error."""
        if self.packing == "lz4":
            return bytes(
                importlib.import_module("lz4.block").decompress(self.data, self.unpacked_size)
            )
        if not self.packing:
            return self.data
        try:
            zstd = importlib.import_module("compression.zstd")  # from Python 3.14
        except ImportError:
            zstd = importlib.import_module("zstandard")
        return bytes(zstd.decompress(self.data))


def stated_size(data: bytes) -> int:
    """Return the length that the first fat binary in `data` says it has."""
    return sum(_FATBIN.unpack_from(data)[2:]) if len(data) >= _FATBIN.size else _FATBIN.size


def images(data: bytes) -> Iterator[Image]:
    start = 0
    while start + _FATBIN.size <= len(data):
        magic, _, header_size, size = _FATBIN.unpack_from(data, start)
        if magic != _FATBIN_MAGIC or header_size < _FATBIN.size:
            return
        offset, start = start + header_size, start + header_size + size
        while offset + _IMAGE.size <= min(start, len(data)):
            kind, _, header_size, size, packed, number, flags, whole = _IMAGE.unpack_from(
                data, offset
            )
            suffix = "a" if flags & _ARCH_SPECIFIC else "f" if flags & _FAMILY_SPECIFIC else ""
            packing = "zstandard" if flags & _ZSTD else "lz4" if flags & _LZ4 else ""
            content = data[
                offset + header_size : offset + header_size + (packed if packing else size)
            ]
            yield Image(kind, f"{number}{suffix}", content, packing, whole)
            offset += max(header_size + size, _IMAGE.size)


def architectures(data: bytes) -> Iterator[str]:
    """Yield the architecture of each image in a fat binary, such as `90a`."""
    return (image.architecture for image in images(data))
