"""The one attribute that tells the XLA handler what to run. Exported programs store it.

It is an array of int64 words, in which a text is its length and then its UTF-8 bytes, with at least
one NUL and padded to whole words:

    version, kernel key, number of slots, of values (list items included) and of names
    the op's name, as a text
    each slot, as a value
    each name that pfo_axis knows, as a text and a size
    the plugin's module if it is installed, the signature and the kernel's dtypes, as texts

The handler does not read the last line, which tells whether a newer build will do. pyffiops 0.1.0
did not write it.

A value is its `PfoKind`, and then: nothing if absent; the `PfoDType` of an array, which is the
call's next buffer; a number; a text; or a count and that many numbers or values. A `Mut` array is
an input buffer that XLA aliases to one of the last outputs, which the handler leaves alone.

Format 2 adds `bytes`, written as a text; a `complex`, as two numbers; and the marks below, in the
upper half of an array's dtype. A scalar output is its kind, marked `WRITTEN`, and takes the next
buffer. A call that uses none of these states format 1.

Format 3 adds the mark `SHAPE`, for a `Shape[X]`. Its buffer is empty: it has an axis of size 0, and
then the array's axes.
"""

from __future__ import annotations

import hashlib
import itertools
import struct
from collections.abc import Container, Iterator
from typing import Any, NamedTuple

from pyffiops.calling.op import Op
from pyffiops.calling.plan import kind_code
from pyffiops.dtypes import DTYPES, NAMES_BY_CODE
from pyffiops.frameworks.arguments import Values
from pyffiops.frameworks.inference import SCALAR_DTYPES, Layout
from pyffiops.loading.description import Kernel
from pyffiops.signature import Parameter

COLUMN_MAJOR, ZEROS, SEED, HOST, WRITTEN, SHAPE = (1 << bit for bit in range(32, 38))
"""`SEED` is an `int64[1]` in any buffer of 8 bytes, as JAX may have no 64-bit dtypes. Of arrays,
only those marked `HOST` say whether they are `WRITTEN`."""
_ABSENT = 0
_ITEM_KINDS = ("array", "int", "float", "str")
_LATER_KINDS = ("bytes", "complex")
_KINDS = {
    kind_code(k): k
    for k in ("bool", *_LATER_KINDS, *_ITEM_KINDS, *(f"list[{k}]" for k in _ITEM_KINDS))
}


class Slot(NamedTuple):
    kind: str | None
    """As a parameter's, or `None` if it is absent."""
    value: Any


class Origin(NamedTuple):
    """The op for which a call was written."""

    module: str
    signature: str
    dtypes: list[str]


class StoredCall(NamedTuple):
    name: str
    slots: list[Slot]
    results: list[Layout]
    origin: Origin | None
    column_major: list[bool]
    """For each array, whether XLA lays it out so."""


def kernel_key(op: Op, kernel: Kernel) -> int:
    """Name the kernels for one set of dtypes, on any device and in any process."""
    identity = " ".join((op.library.__image__.digest, op.__name__, *kernel.dtypes.values()))
    return int.from_bytes(hashlib.sha256(identity.encode()).digest()[:8], "little", signed=True)


def encode(
    op: Op, kernel: Kernel, values: Values, names: dict[str, int], whole: Container[str] = ()
) -> bytes:
    """`values` has the parameters and the outputs, with a `Layout` for each array.

    `whole` names the arrays whose buffers have elements even if the op takes only their `Shape`.
    """
    slots = op.description.signature.slots
    items = sum(len(values[s.name] or ()) for s in slots if s.kind in ("list[array]", "list[str]"))
    marks = {slot.name: _marks(op, slot) & ~(SHAPE * (slot.name in whole)) for slot in slots}
    present = [slot for slot in slots if values[slot.name] is not None]
    version = 2 if any(slot.kind in _LATER_KINDS or marks[slot.name] for slot in present) else 1
    version = 3 if any(marks[slot.name] & SHAPE for slot in present) else version
    parts = [
        _words(version, kernel_key(op, kernel), len(slots), len(slots) + items, len(names)),
        _text(op.full_name),
        *(_value(slot, values[slot.name], marks[slot.name]) for slot in slots),
        *(_text(name) + _words(size) for name, size in names.items()),
        _text(op.library.__image__.module or ""),
        _text(op.description.signature.text),
        _text(" ".join(kernel.dtypes.values())),
    ]
    return b"".join(parts)


def _words(*numbers: int) -> bytes:
    return struct.pack(f"={len(numbers)}q", *numbers)


def _marks(op: Op, slot: Parameter) -> int:
    array, is_output = slot.array, slot in op.description.signature.outputs
    if not array:
        return is_output * WRITTEN
    if array.shape_only:
        return SHAPE
    host = array.host * (HOST | (is_output or array.mutable) * WRITTEN)
    return array.fortran * COLUMN_MAJOR | array.zeros * ZEROS | array.seed * SEED | host


def _text(text: str | bytes) -> bytes:
    encoded = text.encode() if isinstance(text, str) else text
    return _words(len(encoded)) + encoded + bytes(8 - len(encoded) % 8)


def _value(slot: Parameter, value: Any, marks: int) -> bytes:
    if value is None:
        return _words(_ABSENT)
    if slot.number and not isinstance(value, Layout):
        return _words(kind_code(slot.number)) + _content(slot.number, value, 0)
    if marks and not slot.array:
        return _words(kind_code(slot.kind) | marks)
    if not slot.is_list:
        return _words(kind_code(slot.kind)) + _content(slot.kind, value, marks)
    kind = slot.item_kind
    tag = b"" if kind in ("int", "float") else _words(kind_code(kind))
    items = b"".join(tag + _content(kind, item, marks) for item in value)
    return _words(kind_code(slot.kind), len(value)) + items


def _content(kind: str, value: Any, marks: int) -> bytes:
    if kind == "array":
        return _words(DTYPES[value.dtype].code | marks)
    if kind in ("str", "bytes"):
        return _text(value)
    if kind == "complex":
        return struct.pack("=2d", value.real, value.imag)
    return struct.pack("=d", value) if kind == "float" else _words(value)


def decode(question: bytes) -> tuple[int, StoredCall]:
    """Read a `PfoDevice`, the shapes of the input and of the output buffers, and an attribute."""
    reader = _Reader(question)
    device, inputs, outputs = reader.word(), reader.shapes(), reader.shapes()
    reader.unread_shapes = iter(inputs + outputs)
    _, _, slot_count, _, name_count = (reader.word() for _ in range(5))
    name, slots = reader.text(), [reader.slot() for _ in range(slot_count)]
    for _ in range(name_count):
        reader.text(), reader.word()
    origin = None
    if reader.position < len(question):
        origin = Origin(reader.text(), reader.text(), reader.text().split())
    results = reader.layouts[len(inputs) :]
    return device, StoredCall(name, slots, results, origin, reader.column_major)


def positions_of_sizes(encoded: bytes) -> dict[str, int]:
    """Return which word holds the size of each name."""
    reader, positions = _Reader(encoded), {}
    reader.unread_shapes = itertools.repeat(())
    _, _, slot_count, _, name_count = (reader.word() for _ in range(5))
    reader.text()
    for _ in range(slot_count):
        reader.slot()
    for _ in range(name_count):
        name = reader.text()
        positions[name] = reader.position // 8
        reader.word()
    return positions


class _Reader:
    def __init__(self, data: bytes) -> None:
        self.data, self.position = data, 0
        self.unread_shapes: Iterator[tuple[int, ...]] = iter(())
        self.layouts: list[Layout] = []
        self.column_major: list[bool] = []

    def word(self, code: str = "=q") -> Any:
        self.position += 8
        return struct.unpack_from(code, self.data, self.position - 8)[0]

    def shapes(self) -> list[tuple[int, ...]]:
        return [tuple(self.word() for _ in range(self.word())) for _ in range(self.word())]

    def text(self) -> str:
        return self._bytes().decode()

    def _bytes(self) -> bytes:
        length, start = self.word(), self.position
        self.position += length // 8 * 8 + 8
        return self.data[start : start + length]

    def slot(self) -> Slot:
        word = self.word()
        kind = _KINDS.get(word % 2**32)
        if kind and word & WRITTEN:
            return Slot(kind, self._array(DTYPES[SCALAR_DTYPES[kind]].code))
        return Slot(kind, self._content(kind) if kind else None)

    def _content(self, kind: str) -> Any:
        if kind in ("list[int]", "list[float]"):
            return tuple(self._content(kind[5:-1]) for _ in range(self.word()))
        if kind.startswith("list["):
            return [self.slot().value for _ in range(self.word())]
        if kind == "array":
            return self._array(self.word())
        if kind == "bytes":
            return self._bytes()
        if kind == "complex":
            return complex(self.word("=d"), self.word("=d"))
        if kind == "str":
            return self.text()
        number = self.word("=d" if kind == "float" else "=q")
        return bool(number) if kind == "bool" else number

    def _array(self, word: int) -> Layout:
        shape = next(self.unread_shapes)[bool(word & SHAPE) :]
        self.layouts.append(Layout(NAMES_BY_CODE[word % 2**32], (1,) if word & SEED else shape))
        self.column_major.append(bool(word & COLUMN_MAJOR))
        return self.layouts[-1]
