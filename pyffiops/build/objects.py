"""Reads what an object, an archive or a shared library needs in order to be linked."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from typing import NamedTuple

from pyffiops.devices.gpus import gpus
from pyffiops.errors import BuildError, LoadError
from pyffiops.platforms import TARGET, binary, format_of, target_machine
from pyffiops.platforms.files import ObjectFile

_LONG_NAME = re.compile(rb"[^\n\0]*")
_OF_CXX = ("_Z", "__gxx_", "__cxa_guard", "?", "_Cxx", "__Cxx")  # how its symbols begin
_BITCODE = (b"BC\xc0\xde", b"\xde\xc0\x17\x0b")  # bare, and as it is wrapped for Apple's systems


class Linkable(NamedTuple):
    path: str
    kind: str
    """`object`, `archive` or `shared`."""
    defined: frozenset[str]
    undefined: frozenset[str]
    uses_cxx: bool
    device: str | None = None
    """The GPU whose runtime it needs."""
    relocatable: tuple[bytes, ...] = ()
    """Each member's device code that has yet to be linked."""
    is_rust: bool = False


def read(path: str) -> Linkable:
    try:
        with open(path, "rb") as file:
            data = binary.target_part(file.read(), path)
        if data.startswith((b"!<arch>\n", b"!<thin>\n")):
            return _summarise(path, "archive", list(_members(path, data)))
        return _summarise(path, "object", [(path, data)])
    except LoadError as error:
        raise BuildError(str(error)) from None
    except OSError as error:
        raise BuildError(f"{error.filename or path} cannot be read: {error.strerror}.") from None


def thin_members(path: str) -> list[str]:
    """Return the files that a thin archive stands for, or none if it is any other file."""
    with open(path, "rb") as file:
        data = file.read() if file.read(8) == b"!<thin>\n" else b""
    names = re.findall(rb"([^\n\0]+)/\n", data)
    paths = (os.path.join(os.path.dirname(path), os.fsdecode(name)) for name in names)
    return list(filter(os.path.isfile, paths))


def _members(path: str, data: bytes) -> Iterator[tuple[str, bytes]]:
    if data.startswith(b"!<thin>"):
        raise BuildError(f"{path} is a thin archive, which holds no code. List its objects.")
    offset, long_names = 8, b""
    while offset < len(data):
        header = data[offset : offset + 60]
        size = int(header[48:58]) if header[48:58].strip().isdigit() else len(data)
        if header[58:] != b"`\n" or offset + 60 + size > len(data):
            raise BuildError(f"{path} is a damaged or truncated archive. Copy or build it again.")
        name, body = header[:16].rstrip(), data[offset + 60 : offset + 60 + size]
        offset += 60 + size + size % 2
        if name.startswith(b"#1/") and name[3:].isdigit():  # BSD's long name precedes the content
            name, body = body[: int(name[3:])].rstrip(b"\0"), body[int(name[3:]) :]
        if name == b"//":
            long_names = body
        elif name not in (b"/", b"/SYM64/", b"/<ECSYMBOLS>/") and not name.startswith(b"__.SYMDEF"):
            if name[1:].isdigit() and name.startswith(b"/"):
                name = _LONG_NAME.findall(long_names[int(name[1:]) :][:4096])[0]
            yield f"{path}({name.decode(errors='replace').removesuffix('/')})", body


def _summarise(path: str, kind: str, members: list[tuple[str, bytes]]) -> Linkable:
    defined: set[str] = set()
    undefined: set[str] = set()
    relocatable: list[bytes] = []
    opaque = False
    device_code = [gpu.relocatable_section for gpu in gpus().values()]
    for name, data in members:
        if data.startswith(_BITCODE):
            opaque = True
            continue
        file: ObjectFile = format_of(data, name, TARGET).read_object(data, name, device_code)
        if file.kind == "program":
            raise BuildError(f"{name} is a program, not an object. Compile it with -c.")
        if file.machine != target_machine():
            raise BuildError(f"{name} was not built for {target_machine()}. Compile it here.")
        kind = "shared" if kind == "object" and file.kind == "shared" else kind
        defined |= file.defined
        undefined |= file.undefined
        relocatable += file.sections if kind != "shared" else ()
        opaque |= file.is_intermediate
    uses_cxx = opaque or any(name.startswith(_OF_CXX) for name in undefined)
    return Linkable(
        path,
        kind,
        frozenset(defined),
        frozenset(undefined),
        uses_cxx,
        None if kind == "shared" else _device(undefined - defined),
        tuple(relocatable),
        any(name.endswith(".rcgu.o)") for name, _ in members),
    )


def _device(undefined: set[str]) -> str | None:
    for gpu in gpus().values():
        for name in (name.removeprefix("__") for name in undefined):
            if name.startswith(gpu.language) and name[len(gpu.language) :][:1].isupper():
                return gpu.name
    return None
