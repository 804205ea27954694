"""Reads what a launch needs to know from a cubin, which is an ELF file."""

from __future__ import annotations

import struct
from typing import NamedTuple

from pyffiops.errors import LoadError
from pyffiops.platforms.files import check_span
from pyffiops.platforms.linux import elf

_MACHINE, _PROGRAM, _IS_KERNEL = 190, 2, 0x10
_ATTRIBUTE = struct.Struct("<BBH")  # format, kind, and a value or the size of what follows
_PARAMETER = struct.Struct("<IHHI")  # unused, place in the list, offset, and the size among flags
_HAS_SIZE, _OF_PARAMETER, _OF_LARGE_PARAMETER = 4, 0x17, 0x45


class Cubin(NamedTuple):
    capability: int
    release: int
    """Of the CUDA that made it, such as 13000, or 0 if it does not say."""
    kernels: dict[str, list[int]]
    """The size of each parameter, by the kernel's symbol."""


def read(data: bytes, name: str) -> Cubin:
    file = elf.ElfFile(data, name)
    header = elf.HEADER.unpack_from(data)
    if header[2] != _MACHINE:
        raise LoadError(f"{name} is no cubin: it is code for {file.machine}.")
    if file.type != _PROGRAM:
        raise LoadError(f"{name} is relocatable. Link it, or compile it without -rdc.")
    for section in file.sections:
        if section.type != elf.SHT_NOBITS and ".nv.shared" not in section.name:
            check_span(data, name, section.offset, section.size)
    sections = {section.name: section for section in file.sections}
    try:
        kernels = {
            symbol: _sizes(file.contents(sections[f".nv.info.{symbol}"]))
            for symbol in _kernels(file, sections[".symtab"], sections[".strtab"])
        }
    except (KeyError, struct.error):
        raise file.damaged("its list of kernels is malformed") from None
    flags, has_new_header = header[7], data[8] >= 8
    # The old header's version is the release, as 128 for 12.8. The new one came with CUDA 13, and
    # earlier for the chips from 10.0.
    capability = flags >> 8 & 0xFF if has_new_header else flags & 0xFF
    if has_new_header:
        return Cubin(capability, 13000 if capability < 100 else 12080, kernels)
    return Cubin(capability, header[3] // 10 * 1000 if header[3] < 1000 else 0, kernels)


def _kernels(file: elf.ElfFile, symbols: elf.Section, strings: elf.Section) -> list[str]:
    names = file.contents(strings)
    return [
        file.string(names, name)
        for name, info, other, *_ in elf.SYMBOL.iter_unpack(file.contents(symbols))
        if info & 15 == elf.STT_FUNC and other & _IS_KERNEL
    ]


def _sizes(attributes: bytes) -> list[int]:
    sizes, position = {}, 0
    while position < len(attributes):
        form, kind, size = _ATTRIBUTE.unpack_from(attributes, position)
        position += _ATTRIBUTE.size
        if form == _HAS_SIZE and kind in (_OF_PARAMETER, _OF_LARGE_PARAMETER):
            _, place, _, flags = _PARAMETER.unpack_from(attributes, position)
            sizes[place] = flags >> 18 if kind == _OF_PARAMETER else flags & 0xFFFF
        position += size if form == _HAS_SIZE else 0
    return [sizes[place] for place in range(len(sizes))]
