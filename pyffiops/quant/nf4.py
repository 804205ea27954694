"""The tensors in which bitsandbytes stores an NF4 matrix."""

import dataclasses
import json
from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from pyffiops.quant.encoders import Encoders
from pyffiops.quant.files.tensors import Array, Entry, Tensor

STATE = ".quant_state.bitsandbytes__nf4"
_STATE_BYTES = 256  # the JSON is padded, since its length must be known before its offset is


def code_books(quant: Any) -> tuple[Array, Array]:
    """Return the levels of NF4 and of its second quantization, by decoding every code."""
    one, codes = np.ones(1, np.float32), np.arange(256, dtype=np.uint8)
    pairs = codes[:16:2] * 16 + codes[1:16:2]
    return quant.dequantize_nf4(pairs, one, [16]), quant.dequantize_absmax(codes, one, 0)


def entries(tensor: Tensor, double_quant: bool) -> list[Entry]:
    blocks = tensor.size // 64
    parts: list[tuple[str, str, tuple[int, ...]]] = [
        ("", "uint8", (tensor.size // 2, 1)),
        (".absmax", "uint8" if double_quant else "float32", (blocks,)),
        (".quant_map", "float32", (16,)),
        (STATE, "uint8", (_STATE_BYTES,)),
    ]
    if double_quant:
        parts.append((".nested_absmax", "float32", (-(-blocks // 256),)))
        parts.append((".nested_quant_map", "float32", (256,)))
    return [Entry(tensor.name + end, kind, shape) for end, kind, shape in parts]


@dataclasses.dataclass(frozen=True)
class Scales:
    """A matrix's absmax as it is stored. With `nested`, it is quantized too."""

    absmax: Array
    nested: Array | None = None
    offset: float = 0

    @classmethod
    def of(cls, absmax: Array, double_quant: bool, encoders: Encoders) -> Self:
        if not double_quant:
            return cls(absmax)
        offset = float(np.float32(absmax.mean(dtype=np.float64)))
        codes, nested = encoders("quantize_absmax", absmax, offset)
        return cls(codes, nested, offset)

    def decoded(self, encoders: Encoders) -> Array:
        if self.nested is None:
            return self.absmax
        return encoders("dequantize_absmax", self.absmax, self.nested, self.offset)[0]

    def arrays(self, packed: Array, kind: str, shape: Sequence[int], quant: Any) -> list[Array]:
        """Return an array for each of the matrix's entries."""
        book, nested_book = code_books(quant)
        state: dict[str, Any] = {
            "quant_type": "nf4",
            "blocksize": 64,
            "dtype": kind,
            "shape": shape,
        }
        nested = []
        if self.nested is not None:
            state |= {"nested_blocksize": 256, "nested_dtype": "float32"}
            state["nested_offset"], nested = self.offset, [self.nested, nested_book]
        text = json.dumps(state).ljust(_STATE_BYTES).encode()
        return [packed, self.absmax, book, np.frombuffer(text, np.uint8), *nested]
