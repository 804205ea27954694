"""How an ONNX node holds a call. Users store these, so the forms never change: see docs/abi.md.

`torch/onnx.py` writes nodes, and `export/hosts/onnxruntime` reads them.
"""

from __future__ import annotations

import struct
from typing import Any

from pyffiops.loading.description import OpDescription
from pyffiops.signature import Parameter

FORMAT = 1

ELEMENT_TYPES = {
    "float32": 1,
    "uint8": 2,
    "int8": 3,
    "uint16": 4,
    "int16": 5,
    "int32": 6,
    "int64": 7,
    "bool": 9,
    "float16": 10,
    "float64": 11,
    "uint32": 12,
    "uint64": 13,
    "bfloat16": 16,
    "float8_e4m3fn": 17,
    "float8_e4m3fnuz": 18,
    "float8_e5m2": 19,
    "float8_e5m2fnuz": 20,
    "complex64": 1,
    "complex128": 11,
}
"""The `TensorProto.DataType` of each dtype that a node can give. A complex number is two reals."""

_PARAMETERS = ("array", "int", "float", "bool", "str", "bytes", "complex", "type")


def domain(plugin: str) -> str:
    return f"pyffiops.{plugin}"


def refusal(op: OpDescription) -> str | None:
    """Return why no node can hold calls of an op."""
    signature = op.signature
    if any(slot.class_name for slot in signature.slots):
        return "ONNX has no objects"
    for parameter in signature.parameters:
        if parameter.item_kind not in _PARAMETERS:
            return f"ONNX has no form for {parameter.annotation}"
    for output in signature.outputs:
        is_number = output.kind in ("int", "float", "bool")
        if not (is_number or (output.array and not (output.is_list and output.array.dynamic))):
            return f"an ONNX node cannot return {output.annotation}"
    if not signature.outputs and not any(p.array and p.array.mutable for p in signature.parameters):
        return "it gives no result, so ONNX's optimizers would drop it"
    return None


def _bits(number: float) -> int:
    """ONNX's own floats have only 32 bits."""
    return int(struct.unpack("=q", struct.pack("=d", number))[0])


def attribute(parameter: Parameter, value: Any) -> int | str | list[int]:
    """Return the attribute for a value that is not None. A dtype is given by its name."""
    forms: dict[str, Any] = {
        "int": int,
        "bool": int,
        "float": _bits,
        "str": str,
        "type": str,
        "bytes": list,
        "list[array]": list,  # only an empty one is an attribute
        "complex": lambda number: [_bits(number.real), _bits(number.imag)],
        "list[int]": lambda items: [int(item) for item in items],
        "list[float]": lambda items: [_bits(item) for item in items],
        "list[str]": lambda items: [byte for item in items for byte in f"{item}\0".encode()],
    }
    encoded: int | str | list[int] = forms[parameter.number or parameter.kind](value)
    return encoded
