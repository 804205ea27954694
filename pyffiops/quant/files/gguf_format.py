"""The headers of .gguf files.

Metadata stays as the bytes that it came in. `gguf.GGUFReader` makes two arrays for each token of a
vocabulary, which takes longer and more memory than quantizing a small model does.
"""

import dataclasses
import mmap
import struct
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from gguf import GGMLQuantizationType, GGUFValueType

from pyffiops.quant.files.tensors import BLOCKS, CheckpointError, Entry, Header, Tensor

PLAIN_KINDS = {
    "BF16": "bfloat16",
    **{f"F{bits}": f"float{bits}" for bits in (16, 32, 64)},
    **{f"I{bits}": f"int{bits}" for bits in (8, 16, 32, 64)},
}
_SCALARS = dict(enumerate("BbHhIif?")) | {10: "Q", 11: "q", 12: "d"}
"""The `struct` code of each `GGUFValueType` of a fixed size."""

Metadata = dict[str, bytes]
"""Each key's type and value, encoded."""


@dataclasses.dataclass
class _Cursor:
    data: bytes | mmap.mmap
    at: int = 0

    def number(self, code: str) -> Any:
        (value,) = struct.unpack_from("<" + code, self.data, self.at)
        self.at += struct.calcsize("<" + code)
        return value

    def text(self) -> str:
        length = self.number("Q")
        self.at += length
        if self.at > len(self.data):
            raise EOFError
        return self.data[self.at - length : self.at].decode(errors="surrogateescape")

    def skip(self, kind: int, count: int = 1) -> None:
        if kind == GGUFValueType.STRING:
            data, at, length_at = self.data, self.at, struct.Struct("<Q").unpack_from
            for _ in range(count):
                at += 8 + length_at(data, at)[0]
            self.at = at
        elif kind == GGUFValueType.ARRAY:
            for _ in range(count):
                self.skip(self.number("I"), self.number("Q"))
        else:
            self.at += count * struct.calcsize("<" + _SCALARS[GGUFValueType(kind)])


def values(metadata: Metadata, key: str) -> list[Any]:
    """Decode the items of an array, or a lone number or string. An array of arrays gives none."""
    cursor, count = _Cursor(metadata[key]), 1
    if (kind := cursor.number("I")) == GGUFValueType.ARRAY:
        kind, count = cursor.number("I"), cursor.number("Q")
    if kind == GGUFValueType.ARRAY:
        return []
    is_text = kind == GGUFValueType.STRING
    return [cursor.text() if is_text else cursor.number(_SCALARS[kind]) for _ in range(count)]


def value(metadata: Metadata, key: str, default: Any = None) -> Any:
    """Decode a number or a string. An array gives its first item."""
    return next(iter(values(metadata, key) if key in metadata else ()), default)


def encode(item: int | str) -> bytes:
    if isinstance(item, str):
        return struct.pack("<I", GGUFValueType.STRING) + _text(item)
    return struct.pack("<II", GGUFValueType.UINT32, item)


def _text(text: str) -> bytes:
    data = text.encode(errors="surrogateescape")
    return struct.pack("<Q", len(data)) + data


def _aligned(offset: int, metadata: Metadata) -> int:
    alignment = value(metadata, "general.alignment", 32)
    if not isinstance(alignment, int) or alignment.bit_count() != 1 or alignment < 0:
        raise ValueError(f"its alignment is {alignment!r}")
    return offset + -offset % alignment


def is_gguf(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(4) == b"GGUF"


def read(path: Path) -> tuple[Metadata, list[Tensor]]:
    if not is_gguf(path):
        raise CheckpointError(f"{path} is not a GGUF file")
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        try:
            return _parse(_Cursor(data, 4), path)
        except (struct.error, OverflowError, EOFError) as error:
            raise CheckpointError(f"{path} is truncated: it ends within its header") from error
        except (ValueError, RecursionError) as error:
            raise CheckpointError(f"{path} is not a readable GGUF file: {error}") from error


def _parse(cursor: _Cursor, path: Path) -> tuple[Metadata, list[Tensor]]:
    if cursor.number("I") not in (2, 3):
        raise ValueError("only the little-endian versions 2 and 3 are supported")
    tensor_count, key_count = cursor.number("Q"), cursor.number("Q")
    metadata = {}
    for _ in range(key_count):
        key, start = cursor.text(), cursor.at
        if key in metadata:
            raise ValueError(f"it has the key {key} twice")
        cursor.skip(cursor.number("I"))
        metadata[key] = cursor.data[start : cursor.at]
    lines = []
    for _ in range(tensor_count):
        name = cursor.text()
        shape = tuple([cursor.number("Q") for _ in range(cursor.number("I"))][::-1])
        code = GGMLQuantizationType(cursor.number("I")).name
        kind = PLAIN_KINDS.get(code, code.lower())
        if kind in BLOCKS and (not shape or shape[-1] % BLOCKS[kind][0]):
            raise ValueError(f"the rows of {name} are not whole {kind} blocks")
        lines.append((name, kind, shape, cursor.number("Q")))
    start = _aligned(cursor.at, metadata)
    tensors = [Tensor(name, kind, shape, path, start + at) for name, kind, shape, at in lines]
    for tensor in tensors:
        if tensor.offset + tensor.nbytes > len(cursor.data):
            raise CheckpointError(f"{path} is truncated: it ends before all of {tensor.name}")
    return metadata, tensors


def header(entries: Sequence[Entry], metadata: Metadata) -> Header:
    codes = {kind: code for code, kind in PLAIN_KINDS.items()}
    parts = [b"GGUF", struct.pack("<IQQ", 3, len(entries), len(metadata))]
    parts += [_text(key) + encoded for key, encoded in metadata.items()]
    offsets, end = {}, 0
    for entry in entries:
        kind, rank = (
            GGMLQuantizationType[codes.get(entry.kind, entry.kind.upper())],
            len(entry.shape),
        )
        parts += [
            _text(entry.name),
            struct.pack(f"<I{rank}QIQ", rank, *entry.shape[::-1], kind, end),
        ]
        offsets[entry.name], end = end, _aligned(end + entry.nbytes, metadata)
    data = b"".join(parts)
    start = _aligned(len(data), metadata)
    return Header(data, {name: start + at for name, at in offsets.items()}, start + end)
