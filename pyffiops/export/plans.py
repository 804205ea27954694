"""Packs plans for library/plans.c to unpack, which takes a fifth of the room of C initializers.

It follows cffi's view of the structs, so it needs to know none of their fields.
"""

from __future__ import annotations

import functools
import itertools
import struct
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from pyffiops.calling import plan
from pyffiops.core import ffi, lib
from pyffiops.export import text
from pyffiops.export.parts import Job
from pyffiops.loading.description import OpDescription

_WORD, _ZEROS, _IN_PLANS, _IN_CONSTANTS, _PLUGIN_CODE, _CORE_CODE = range(6)  # library/plans.c's
_Step = tuple[int, int]

_FIRST_RECORD = 1 << 62
"""The plugin is not loaded, so this plus a record's offset stands for the address of its code."""


def source(job: Job, ops: Sequence[OpDescription]) -> str:
    """Return the C file that defines what library.h declares of the plans."""
    description, size = job.description, ffi.sizeof("Plan")
    classes: plan.Classes = {name: (object, r.offset) for name, r in description.classes.items()}
    packer = _Packer(size * len(description.ops))
    plans = {name: [(_ZEROS, size // 4)] for name in description.ops}
    for op in ops:
        records = (*op.declared, *description.classes.values())
        code = {record.offset: _FIRST_RECORD + record.offset for record in records}
        address, kept = plan.make(f"{description.name}.{op.name}", op, code, None, classes)
        packer.keep(kept)
        plans[op.name] = packer.pack(ffi.cast("Plan *", address))
    steps = _varints(itertools.chain(*plans.values(), packer.steps))
    functions = "".join(f"(void (*)(void)){name}, " for name in packer.functions)
    return f"""#include <library/library.h>
_Static_assert(sizeof(Plan) == {size}, "the core is out of date: install pyffiops again");
Plan plan_memory[{packer.size // size + 1}];
const Plan *const exported_plans[] = {{{"".join(f"{job.plan(op)}, " for op in ops)}NULL}};
const int exported_plan_count = {len(ops)};
static _Alignas(16) const char constants[] = {text.string(bytes(packer.constants))};
static void (*const functions[])(void) = {{{functions}NULL}};
const PackedPlans packed_plans = {{{text.string(steps)}, {len(steps)}, constants, functions}};
"""


def _varints(steps: Iterable[_Step]) -> bytes:
    packed = bytearray()
    for kind, value in steps:
        number = value << 3 | kind
        while number > 0x7F:
            packed.append(number & 0x7F | 0x80)
            number >>= 7
        packed.append(number)
    return bytes(packed)


def _address(pointer: Any) -> int:
    return int(ffi.cast("uintptr_t", pointer))


@functools.cache
def _core_functions() -> dict[int, str]:
    names = (name for name in dir(lib) if callable(getattr(lib, name)))
    return {_address(ffi.addressof(lib, name)): name for name in names}


def _addresses(c_type: Any, value: Any, offset: int) -> Iterator[tuple[int, bool]]:
    """Yield the offset of each address in a value, and whether it is a function's."""
    if c_type.kind in ("pointer", "function"):
        yield offset, c_type.kind == "function"
    elif c_type is ffi.typeof("Node") and value.action == lib.NODE_TEXT:
        yield offset + ffi.offsetof(c_type, "value"), False
    elif c_type.kind == "struct":
        for name, field in c_type.fields:
            yield from _addresses(field.type, getattr(value, name), offset + field.offset)
    elif c_type.kind == "array":
        for index, item in enumerate(value):
            yield from _addresses(c_type.item, item, offset + index * ffi.sizeof(c_type.item))
    elif c_type.kind == "union":
        raise TypeError(f"{c_type.cname} is a union, which cannot be exported.")


class _Packer:
    """Lays out what the plans point to, after the plans. Equal things are laid out once."""

    def __init__(self, start: int) -> None:
        self.size = start
        self.steps: list[_Step] = []
        self.constants = bytearray()
        self.functions: list[str] = []
        self._objects: dict[int, Any] = {}
        """By address. Keeping them all means that no address comes twice."""
        self._placed: dict[object, _Step] = {}
        """By address, and by content."""

    def keep(self, kept: Any) -> None:
        if isinstance(kept, ffi.CData):
            self._objects[_address(kept)] = kept
        elif isinstance(kept, list):
            for each in kept:
                self.keep(each)

    def pack(self, data: Any) -> list[_Step]:
        """Return the steps that write an array, or what a pointer points to."""
        c_type, content = ffi.typeof(data), ffi.buffer(data)[:]
        whole = (c_type, data) if c_type.kind == "array" else (c_type.item, data[0])
        addresses = dict(_addresses(*whole, 0))
        content += bytes(-len(content) % 8)
        steps: list[_Step] = []
        offset = 0
        while offset < len(content):
            is_address = offset in addresses
            (number,) = struct.unpack_from("Q" if is_address else "I", content, offset)
            if number == 0:
                earlier = steps.pop()[1] if steps and steps[-1][0] == _ZEROS else 0
                steps.append((_ZEROS, earlier + 1 + is_address))
            elif not is_address:
                steps.append((_WORD, (number + 1) % 2**32))  # so that -1 is short
            else:
                steps.append((self._function if addresses[offset] else self._pointer)(number))
            offset += 8 if is_address else 4
        return steps

    def _function(self, address: int) -> _Step:
        if address >= _FIRST_RECORD:
            return _PLUGIN_CODE, address - _FIRST_RECORD
        name = _core_functions()[address]
        self.functions += [name] * (name not in self.functions)
        return _CORE_CODE, self.functions.index(name)

    def _pointer(self, address: int) -> _Step:
        if address not in self._placed:
            data = self._objects[address]
            is_constant = ffi.typeof(data).item.kind == "primitive"
            self._placed[address] = (self._constant if is_constant else self._structs)(data)
        return self._placed[address]

    def _constant(self, data: Any) -> _Step:
        content = ffi.buffer(data)[:]
        alignment = 16 if len(content) > 255 else ffi.alignof(ffi.typeof(data).item)
        if (content, alignment) not in self._placed:
            self.constants += bytes(-len(self.constants) % alignment)
            self._placed[content, alignment] = _IN_CONSTANTS, len(self.constants)
            self.constants += content
        return self._placed[content, alignment]

    def _structs(self, data: Any) -> _Step:
        steps = tuple(self.pack(data))
        if (key := (ffi.typeof(data), steps)) not in self._placed:
            self._placed[key] = _IN_PLANS, self.size
            self.steps += steps
            self.size += -(-len(ffi.buffer(data)) // 8) * 8
        return self._placed[key]
