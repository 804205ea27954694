"""The file of a plugin that has only launches: its records, behind a short header."""

import struct
import zlib

from pyffiops.errors import LoadError
from pyffiops.platforms.files import Bytes, check_span, damaged, read_span

FORMAT_VERSION = 1
_MAGIC = b"\x89PFO\r\n\x1a\n"  # a transfer as text would change it
_HEADER = struct.Struct("<8sIIQ")  # magic, version, checksum and size of the records


def read(data: Bytes, name: str) -> bytes:
    """Return the records in such a file."""
    magic, version, checksum, size = _HEADER.unpack(read_span(data, name, 0, _HEADER.size))
    if magic != _MAGIC or version < 1:
        raise damaged(name, "its header is malformed")
    if version > FORMAT_VERSION:
        raise LoadError(
            f"{name} has format {version}, but this pyffiops reads plugins of launches up to "
            f"format {FORMAT_VERSION}. Upgrade pyffiops."
        )
    check_span(data, name, _HEADER.size, size)
    content = read_span(data, name, _HEADER.size, len(data) - _HEADER.size)
    if len(content) != size or zlib.crc32(content) != checksum:
        raise damaged(name, "its content does not match its checksum")
    return content


def write(content: bytes) -> bytes:
    return _HEADER.pack(_MAGIC, FORMAT_VERSION, zlib.crc32(content), len(content)) + content
