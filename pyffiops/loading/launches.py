"""The records of launches and of their GPU code. docs/abi.md specifies it."""

from __future__ import annotations

import zlib
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from pyffiops.loading import records
from pyffiops.platforms.files import damaged

if TYPE_CHECKING:
    from pyffiops.loading.description import OpDescription

_LAUNCH = "launch"
_ABI_VERSION = 3


class GpuImage:
    """A cubin, a fatbin or PTX, for compute capabilities from `lowest` to `highest`, such as 90.

    `release` is that of the CUDA that made it, such as 13000, or 0.
    """

    def __init__(self, data: bytes, title: str, lowest: int, highest: int, release: int) -> None:
        self.data, self.title = data, title
        self.lowest, self.highest, self.release = lowest, highest, release
        self.native: dict[str, Any] = {}
        """Its struct in the core, once an op has needed it."""


def attach(ops: Iterable[OpDescription], data: bytes, offsets: list[int], path: str) -> None:
    """Give each op its launches, and the GPU code whose records lie at `offsets`."""
    images = dict(_read_image(records.body(data, offset), path) for offset in offsets)
    for op in ops:
        op.gpu_images = images
        op.launches = {
            record.offset: _unsealed(record.strings[3].rstrip("\0").encode(), path).decode()
            for record in op.declared
            if record.kind == records.KERNEL and record.strings[2:-1] == [_LAUNCH]
        }


def _read_image(body: bytes, path: str) -> tuple[int, GpuImage]:
    try:
        number, sealed = body.split(b"\0", 1)
        facts, title, content = _unsealed(sealed, path).split(b"\0", 2)
        return int(number), GpuImage(content, title.decode(), *map(int, facts.split()[:3]))
    except (ValueError, TypeError):
        raise damaged(path, "a record of GPU code is malformed") from None


def image_record(number: int, image: GpuImage) -> bytes:
    facts = f"{image.lowest} {image.highest} {image.release}\0{image.title}\0".encode()
    return records.encode(records.GPU_CODE, _ABI_VERSION, str(number), _sealed(facts + image.data))


def kernel_record(op: str, binding: str, launches: str) -> bytes:
    """`launches` is JSON."""
    sealed = _sealed(launches.encode())
    return records.encode(records.KERNEL, _ABI_VERSION, op, "cuda", binding, _LAUNCH, sealed, "")


def _sealed(content: bytes) -> bytes:
    """A shared library has no checksum, and the driver does not survive damaged code."""
    return b"%08x" % zlib.crc32(content) + content


def _unsealed(sealed: bytes, path: str) -> bytes:
    if _sealed(content := sealed[8:]) != sealed:
        raise damaged(path, "a launch or its GPU code does not match its checksum")
    return content
