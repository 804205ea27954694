"""Reads 64-bit little-endian ELF files, trusting nothing in them.

pyelftools does this too, but takes longer to import than a whole `register` may take.
"""

import os
import struct
import sys
from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property

from pyffiops.errors import LoadError
from pyffiops.platforms.files import Bytes, check_span, damaged, read_span, refusal

ET_REL, ET_DYN = 1, 3
PT_LOAD, PT_DYNAMIC, PT_GNU_STACK = 1, 2, 0x6474E551
SHT_SYMTAB, SHT_RELA, SHT_NOBITS, SHT_DYNSYM = 2, 4, 8, 11
STB_LOCAL, STB_GLOBAL, STB_WEAK, STB_GNU_UNIQUE = 0, 1, 2, 10
STT_FUNC = 2
DT_NEEDED, DT_STRTAB, DT_SYMTAB, DT_STRSZ = 1, 5, 6, 10
DT_SONAME, DT_RPATH, DT_RUNPATH = 14, 15, 29
PF_X, PF_W, PF_R = 1, 2, 4

_MACHINES = {21: "ppc64le", 62: "x86_64", 183: "aarch64", 243: "riscv64", 258: "loongarch64"}
HEADER = struct.Struct("<16sHHIQQQIHHHHHH")
SEGMENT = struct.Struct("<IIQQQQQQ")
_SECTION = struct.Struct("<IIQQQQIIQQ")
SYMBOL = struct.Struct("<IBBHQQ")
TAG = struct.Struct("<qQ")
RELOCATION = struct.Struct("<QQq")
_SHF_ALLOC = 2
_LONGEST_NAME = 16384


# Plain classes, since defining named tuples would be a twentieth of start-up.
class Segment:
    def __init__(self, row: tuple[int, ...]) -> None:
        self.type, self.flags, self.offset, self.address, _, self.file_size = row[:6]
        self.memory_size = row[6]


class Section:
    def __init__(self, name: str, row: tuple[int, ...]) -> None:
        self.name = name
        self.type, self.flags, self.address, self.offset, self.size, self.link, self.info = row[1:8]


class Symbol:
    def __init__(self, name: str, info: int, address: int, number: int) -> None:
        self.name, self.address, self.number = name, address, number
        self.binding, self.type = info >> 4, info & 15


class ElfFile:
    """An object or a library. Every fault is a `LoadError` that begins with `name`."""

    def __init__(self, data: Bytes, name: str = "the file") -> None:
        self.data, self.name = data, name
        self._check_format()
        header = HEADER.unpack(self.read(0, HEADER.size))
        self.type: int = header[1]
        self.machine = _MACHINES.get(header[2], f"machine {header[2]}")
        """As `uname` names it."""
        self.segments = [Segment(row) for row in self._rows(SEGMENT, header[5], *header[9:11])]
        for segment in self.segments:
            check_span(data, name, segment.offset, segment.file_size)
        self.sections = self._read_sections(header[6], *header[11:14])

    def damaged(self, reason: str) -> LoadError:
        return damaged(self.name, reason)

    def _check_format(self) -> None:
        start = self.data[0:256]
        if not start or not b"\x7fELF".startswith(start[:4]):
            raise LoadError(f"{self.name} {refusal(start)}.")
        if len(start) > 5 and start[4:6] != b"\x02\x01":
            kind = "32-bit" if start[4] == 1 else "big-endian or unknown"
            raise LoadError(f"{self.name} was built for a {kind} architecture. Rebuild it here.")

    def read(self, offset: int, size: int) -> bytes:
        return read_span(self.data, self.name, offset, size)

    def read_address(self, address: int, size: int) -> bytes:
        """Return what would be loaded at an address."""
        return self.read(self.offset_of(address, size), size)

    def offset_of(self, address: int, size: int) -> int:
        for segment in self.segments:
            start = address - segment.address
            if segment.type == PT_LOAD and 0 <= start <= segment.file_size - size:
                return segment.offset + start
        raise self.damaged(f"nothing is loaded at address {address:#x}")

    def contents(self, section: Section) -> bytes:
        return b"" if section.type == SHT_NOBITS else self.read(section.offset, section.size)

    def _rows(
        self, layout: struct.Struct, offset: int, size: int, count: int
    ) -> Iterator[tuple[int, ...]]:
        if count and size != layout.size:
            raise self.damaged(f"a table has rows of {size} bytes, not {layout.size}")
        return layout.iter_unpack(self.read(offset, count * layout.size))

    def _read_sections(self, offset: int, size: int, count: int, names_at: int) -> list[Section]:
        if offset == 0:
            return []
        first = next(self._rows(_SECTION, offset, size, 1))  # holds counts too big for the header
        rows = list(self._rows(_SECTION, offset, size, count or first[5]))
        names_at = first[6] if names_at == 0xFFFF else names_at
        if names_at >= len(rows) or rows[names_at][5] == 0:
            raise self.damaged("its sections have no names")
        names = self.read(*rows[names_at][4:6])
        return [Section(self.string(names, row[0]), row) for row in rows]

    def string(self, table: bytes, offset: int) -> str:
        if offset >= len(table):
            raise self.damaged("a name lies outside its string table")
        end = table.find(b"\0", offset, offset + _LONGEST_NAME)
        text = table[offset : end if end >= 0 else offset + _LONGEST_NAME]
        return text.decode(sys.getfilesystemencoding(), "surrogateescape")  # on Windows too

    @cached_property
    def defined(self) -> list[Symbol]:
        return self._symbols(defined=True)

    @property
    def undefined(self) -> list[Symbol]:
        return self._symbols(defined=False)

    def _symbols(self, defined: bool) -> list[Symbol]:
        """Return those of a library's dynamic symbols, or of an object's symbols."""
        wanted = SHT_SYMTAB if self.type == ET_REL else SHT_DYNSYM
        table = next((section for section in self.sections if section.type == wanted), None)
        if table is None:
            return []
        if table.link >= len(self.sections):
            raise self.damaged("its symbols have no names")
        names = self.contents(self.sections[table.link])
        rows = self._rows(SYMBOL, table.offset, SYMBOL.size, table.size // SYMBOL.size)
        return [
            Symbol(self.string(names, name), info, address, number)
            for number, (name, info, _, section, address, _) in enumerate(rows)
            if name and (section != 0) == defined
        ]

    def relocated_symbols(self) -> set[int]:
        """Return the numbers of the symbols that a library leaves to the dynamic linker."""
        return {
            info >> 32
            for table in self.sections
            if table.type == SHT_RELA and table.flags & _SHF_ALLOC
            for _, info, _ in self._rows(RELOCATION, table.offset, 24, table.size // 24)
        }

    @cached_property
    def tags(self) -> list[tuple[int, int]]:
        """The entries of the dynamic segment."""
        found: list[tuple[int, int]] = []
        for segment in self.segments:
            if segment.type == PT_DYNAMIC:
                data = self.read_address(segment.address, segment.file_size // 16 * 16)
                for tag, value in TAG.iter_unpack(data):
                    if tag == 0:
                        return found
                    found.append((tag, value))
                raise self.damaged("its dynamic segment has no end")
        return found

    def _tag_strings(self, wanted: int) -> list[str]:
        offsets = [value for tag, value in self.tags if tag == wanted]
        if not offsets:
            return []
        tags = dict(self.tags)
        names = self.read_address(tags.get(DT_STRTAB, 0), tags.get(DT_STRSZ, 0))
        return [self.string(names, offset) for offset in offsets]

    @property
    def needed(self) -> list[str]:
        return self._tag_strings(DT_NEEDED)

    @property
    def soname(self) -> str | None:
        return next(iter(self._tag_strings(DT_SONAME)), None)

    def search_path(self, path: str | None = None) -> tuple[list[str], list[str]]:
        """Return the folders of RPATH and of RUNPATH. Given the file's path, expand `$ORIGIN`."""
        origin = "$ORIGIN" if path is None else os.path.dirname(path)
        rpath, runpath = (
            [
                folder.replace("${ORIGIN}", "$ORIGIN").replace("$ORIGIN", origin).rstrip("/")
                for entry in self._tag_strings(tag)
                for folder in entry.split(":")
                if folder
            ]
            for tag in (DT_RPATH, DT_RUNPATH)
        )
        return [] if runpath else rpath, runpath

    def weakened(self, symbols: Iterable[Symbol]) -> bytes:
        """Return the library with these of its dynamic symbols made weak."""
        data, table = bytearray(self.data[:]), dict(self.tags).get(DT_SYMTAB, 0)
        for symbol in symbols:
            row = self.offset_of(table + symbol.number * SYMBOL.size, SYMBOL.size)
            data[row + 4] = STB_WEAK << 4 | symbol.type  # st_info
        return bytes(data)

    def renamed(self, names: Mapping[str, str]) -> bytes:
        """Return the file with other names, of the same length, for itself and what it needs."""
        data, tags = bytearray(self.data[:]), dict(self.tags)
        for tag, value in self.tags:
            if tag in (DT_NEEDED, DT_SONAME):
                start = self.offset_of(tags[DT_STRTAB] + value, 1)
                old = os.fsdecode(bytes(data[start : data.index(0, start)]))
                new = os.fsencode(names.get(old, old))
                data[start : start + len(new)] = new
        return bytes(data)
