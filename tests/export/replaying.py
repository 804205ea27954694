"""Makes calls in a C program, through an exported header. replay.c reads and writes this format."""

import io
import re
import struct
from pathlib import Path

import numpy as np
from export.driving import each, require_agreement
from export.exporting import build_program, run_program

from pyffiops.arrays.dtype_names import numpy_dtype
from pyffiops.dtypes import DTYPES

NONE, WORD, BYTES, TEXT, NUMBERS, TEXTS, TENSOR, TENSORS, COMPLEX = range(9)
DEVICES = {"cpu": 1, "cuda": 2}
_TAGS = {"array": TENSOR, "list[array]": TENSORS, "str": BYTES, "bytes": BYTES}
_TAGS |= {"list[int]": NUMBERS, "list[float]": NUMBERS, "list[str]": TEXTS}
_LAYOUTS = {"int": "q", "float": "d", "bool": "?"}


def _words(*words):
    return struct.pack(f"{len(words)}q", *words)


def _block(data):
    return _words(len(data)) + data


def _dlpack(name):
    dtype = DTYPES[name]
    return dtype.dlpack_code | dtype.itemsize * 8 // dtype.lanes << 8 | dtype.lanes << 16


def _tensor(array, device, variant):
    """Variants differ in byte_offset, and in whether a dense array states its strides."""
    if device != "cpu":  # as Python's was
        array = array.copy()
    strides = [stride // array.itemsize for stride in array.strides]
    span = 1 + sum(s * (n - 1) for s, n in zip(strides, array.shape, strict=True))
    memory = np.zeros(span if array.size else 0, array.dtype)
    if array.size:
        np.ndarray(array.shape, array.dtype, memory.view(np.uint8), 0, array.strides)[...] = array
    offset = 48 * (variant % 2)
    stated = variant % 3 or not array.flags.c_contiguous
    return (
        _words(TENSOR, _dlpack(array.dtype.name), DEVICES[device], offset)
        + _block(_words(*array.shape))
        + (_words(1) + _block(_words(*strides)) if stated else _words(0))
        + _block(b"\xff" * offset + memory.tobytes())
    )


def _value(kind, value, device, variant):
    if value is None:
        return _words(NONE)
    if kind in ("list[array]", "list[str]"):
        items = (_value(kind[5:-1], item, device, variant) for item in value)
        return _words(_TAGS[kind], len(value)) + b"".join(items)
    if kind == "array":
        return _tensor(value, device, variant)
    if kind.startswith("list"):
        return _words(NUMBERS) + _block(struct.pack(f"{len(value)}{_LAYOUTS[kind[5:-1]]}", *value))
    if kind in ("str", "bytes"):
        return (
            _words(TEXT) + _block(f"{value}\0".encode())
            if kind == "str"
            else _words(BYTES) + _block(value)
        )
    if kind == "complex":
        return _words(COMPLEX) + _block(struct.pack("2d", value.real, value.imag))
    packed = _words(_dlpack(value)) if kind == "type" else struct.pack(_LAYOUTS[kind], value)
    return _words(WORD) + _block(packed)


def _is_written(parameter):
    return bool(parameter.array and parameter.array.mutable)


def _encode(call, number, variant):
    """In every other call, the caller supplies the outputs."""
    signature = call.op.description.signature
    parts = []

    def add(slot, tag, kind, value):
        device = "cpu" if slot.array and slot.array.host else call.device
        parts.append(_words(tag) + _value(kind, value, device, variant))

    for p in signature.parameters:
        value, number_kind = call.arguments[p.name], p.number
        is_number = number_kind and not isinstance(value, np.ndarray)
        add(p, _TAGS[p.kind] if _is_written(p) else NONE, p.kind, None if is_number else value)
        if number_kind:
            add(p, NONE, number_kind, value if is_number else None)
    parameters = len(parts)
    for o in signature.outputs:
        given = None
        if variant % 4 > 1 and call.results and o.array and not o.array.dynamic:
            is_movable = call.device == "cpu" or not o.array.fortran
            given = each(_poisoned, call.results[o.name]) if is_movable else None
        add(o, _TAGS.get(o.kind, WORD), o.kind, given)
    head = _words(number, DEVICES[call.device], parameters, len(signature.outputs))
    return head + b"".join(parts)


def _poisoned(array):
    return None if array is None else np.ones_like(array)


class _Reader(io.BytesIO):
    def word(self):
        return struct.unpack("q", self.read(8))[0]

    def block(self):
        return self.read(self.word())

    def value(self, kind):
        tag = self.word()
        if tag in (TENSORS, TEXTS):
            return [self.value(kind[5:-1]) for _ in range(self.word())]
        if tag == TENSOR:
            code = self.word()
            dtype = numpy_dtype(next(d.code for name, d in DTYPES.items() if _dlpack(name) == code))
            shape, strides = (np.frombuffer(self.block(), np.int64) for _ in range(2))
            data = self.block()
            return np.ndarray(shape, dtype, data, 0, strides * dtype.itemsize if data else None)
        if tag == NUMBERS:
            return np.frombuffer(self.block(), _LAYOUTS[kind[5:-1]]).tolist()
        if tag == BYTES:
            return self.block().decode() if kind == "str" else self.block()
        return struct.unpack_from(_LAYOUTS[kind], self.block())[0] if tag else None


def _dispatcher(header, stem, names):
    """Return C that calls an op by its number, with the types that the header declares."""
    text = re.sub(r"(?s)/\*.*?\*/", "", header.read_text())
    lines = [f'#include "{header.name}"']
    lines += [
        f"#define {name.upper()} {stem}_{name}" for name in ("error", "free_tensor", "free_items")
    ]
    lines.append("static int call_op(int64_t op, void **p, DLDevice *device, void *stream) {")
    for number, name in enumerate(names):
        declared = re.search(rf"\b{stem}_{name}\(([^)]*)\)", text)[1].split(",")
        arguments = []
        for index, argument in enumerate(declared):
            c_type, own_name = re.fullmatch(r"\s*(.*?)(\w+)", argument).groups()
            place = f"p[{index}]" if "*" in c_type else f"*({c_type}*)p[{index}]"
            arguments.append(own_name if own_name in ("device", "stream") else place)
        lines.append(f"    if (op == {number}) return {stem}_{name}({', '.join(arguments)});")
    return "\n".join([*lines, "    return (void)p, (void)device, -1;\n}\n"])


def replay(folder, calls, work, *options):
    """Require the C host to agree with Python. Returns how many calls were valid, and invalid."""
    calls = [call for call in calls for _ in range(2)]  # the second may be from a memo
    names = list(dict.fromkeys(call.op.__name__ for call in calls))
    (header,) = folder.glob("*_ops.h")
    (work / "calls.h").write_text(_dispatcher(header, header.stem, names))
    encoded = (_encode(call, names.index(call.op.__name__), i // 2) for i, call in enumerate(calls))
    (work / "calls").write_bytes(b"".join(encoded) + _words(-1))
    source = Path(__file__).with_name("replay.c")
    program = build_program(work / "replay", source, [folder], f"-I{work}", *options)
    run_program(program, work / "calls", work / "results", PYFFIOPS_NUM_THREADS="2")
    reader = _Reader((work / "results").read_bytes())
    for call in calls:
        signature = call.op.description.signature
        if status := reader.word():
            require_agreement(call, None, reader.block().decode())
            assert status == {MemoryError: 3, TypeError: 2, ValueError: 2}.get(
                type(call.error), 1
            ), call
        else:
            slots = (*filter(_is_written, signature.parameters), *signature.outputs)
            require_agreement(call, {slot.name: reader.value(slot.kind) for slot in slots})
    valid = sum(call.error is None for call in calls[::2])
    return valid, len(calls) // 2 - valid
