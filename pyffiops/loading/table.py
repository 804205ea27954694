"""Reads the code out of a loaded plugin's table."""

import struct
from typing import Any

from pyffiops.core import ffi
from pyffiops.errors import LoadError
from pyffiops.loading.description import Description, OpDescription
from pyffiops.loading.records import ABI_VERSION, TYPED_KERNEL, require_version

_ENTRY = struct.Struct("IIPPP")  # a PfoEntry of ABI version 1. cffi reads it far slower


def has_records(records: bytes, table: Any) -> bool:
    size = table.records_end - table.records_begin
    return size == len(records) and bytes(ffi.buffer(table.records_begin, size)) == records


def read_code(table: Any, description: Description) -> dict[int, int]:
    """Return the address of the function for each record that has one."""
    functions, identities, ops = {}, {}, description.ops.values()
    entries = ffi.buffer(table.entries_begin, table.entries_end - table.entries_begin)
    position, end, base = 0, len(entries), int(ffi.cast("uintptr_t", table.records_begin))
    while position + _ENTRY.size <= end:
        size, version, record, function, identity = _ENTRY.unpack_from(entries, position)
        position += size or 8
        if size == 0:
            continue
        if size < _ENTRY.size or size % 8 or position > end:
            raise LoadError(f"{description.path} is damaged: its table of kernels is malformed.")
        record -= base
        is_known = 1 <= version <= ABI_VERSION
        if not is_known and any(record == r.offset for op in ops for r in op.declared):
            require_version(description.path, version)
        functions[record], identities[record] = function, identity
    check_code(description, functions, identities)
    return functions


def check_code(
    description: Description, functions: dict[int, int], identities: dict[int, int]
) -> None:
    for name, record in description.classes.items():
        if not functions.get(record.offset):
            raise LoadError(f"{description.path}: class {name}: its code is missing.")
    for op in description.ops.values():
        own = (
            [r for r in op.kernel_records if r not in op.launches]
            if op.launches
            else op.kernel_records
        )
        needed = [*own, *([] if op.shape_record is None else [op.shape_record])]
        if not all(map(functions.get, needed)):
            raise LoadError(f"{description.path}: op {op.name}: a kernel's code is missing.")
        if len(set(map(identities.get, own))) < len(own):
            _check_devices_differ(description.path, op, identities)


def _check_devices_differ(path: str, op: OpDescription, identities: dict[int, int]) -> None:
    devices: dict[int, str] = {}
    for record in op.declared:
        identity = identities[record.offset] if record.kind == TYPED_KERNEL else 0
        if identity and devices.setdefault(identity, record.strings[0]) != record.strings[0]:
            raise LoadError(
                f"{path}: op {op.name}: one function is registered for both "
                f"{devices[identity]} and {record.strings[0]}. The linker merges functions of one "
                "name from different files, so make each of them `static`."
            )
