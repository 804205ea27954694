"""Every matrix encoded under its own name, with no architecture or tokenizer."""

import dataclasses
import json
import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import gguf
import numpy as np

from pyffiops.quant.files import gguf_format, safetensors_format
from pyffiops.quant.files.tensors import BLOCKS, Array, CheckpointError, Entry, Tensor
from pyffiops.quant.plans import Plan, Request, Step, kept, not_finite

GGUF_FORMATS = ["q8_0", "q4_0", "q4_1", "q5_0", "q5_1", "mxfp4"]
# One scale for a whole matrix, which takes its largest magnitude to this level.
TENSOR_FORMATS = {
    "int8": 127,
    "uint8": 127,
    "int16": 32767,
    "uint16": 32767,
    "float8_e4m3fn": 448,
    "float8_e5m2": 57344,
}
ROW_FORMATS = {"int8-rows": "int8", "float8-rows": "float8_e4m3fn"}
FORMATS = [*GGUF_FORMATS, "nf4", *TENSOR_FORMATS, "int8-channels", *ROW_FORMATS]
LAYOUT_VERSION = "1"
_ADVICE = "These are bare tensors, which neither llama.cpp nor transformers runs as a model."

# GGUF has no unsigned or boolean tensors. These wider types hold every value.
_WIDER_IN_GGUF = {"bool": "int8", "uint8": "int16", "uint16": "int32", "uint32": "int64"}


def plan(request: Request) -> Plan:
    name, model, error = request.format, request.checkpoint.name, _Error(request)
    steps = [_step(request, tensor, error) for tensor in request.checkpoint.tensors]
    if name in GGUF_FORMATS:
        fields: dict[str, int | str] = {
            "general.architecture": "checkpoint",
            "general.name": model,
            "general.quantization_version": gguf.GGML_QUANT_VERSION,
        }
        encoded = {key: gguf_format.encode(field) for key, field in fields.items()}
        header = partial(gguf_format.header, metadata=encoded)
        return Plan(steps, header, ".gguf", {}, error.relative, _ADVICE)
    shapes = json.dumps({step.tensor.name: step.tensor.shape for step in steps if step.encode})
    metadata = {"model": model, "quantization": name, "version": LAYOUT_VERSION, "shapes": shapes}
    header = partial(safetensors_format.header, metadata=metadata)
    return Plan(steps, header, ".safetensors", {}, error.relative, _ADVICE)


def _step(request: Request, tensor: Tensor, error: "_Error") -> Step:
    name, reason = request.format, request.reason_to_keep(tensor)
    if name in GGUF_FORMATS:
        if tensor.kind in ("uint64", "complex64"):
            raise CheckpointError(f"{tensor.name} is {tensor.kind}, which GGUF cannot hold")
        if not reason and tensor.shape[1] % BLOCKS[name][0]:
            reason = f"rows are not whole blocks of {BLOCKS[name][0]}"
    if reason:
        return kept(tensor, reason, _kind_in_gguf(tensor) if name in GGUF_FORMATS else None)
    entries = [Entry(tensor.name + suffix, *rest) for suffix, *rest in _parts(name, tensor)]
    encode = partial(_encode, request, tensor.name)
    return Step(tensor, entries, encode, check=partial(error.add, tensor.name))


def _kind_in_gguf(tensor: Tensor) -> str:
    if tensor.kind == "bfloat16" and not tensor.shape:
        return "float32"  # the gguf package reads bfloat16 by rows, which a scalar has not
    return _WIDER_IN_GGUF.get(tensor.kind, tensor.kind)


def _parts(name: str, tensor: Tensor) -> list[tuple[str, Any, Any]]:
    """The suffix, type and shape of each array that `_encode` gives."""
    shape, size = tensor.shape, tensor.size
    if name in GGUF_FORMATS:
        return [("", name, shape)]
    if name == "nf4":
        return [("", "uint8", (-(-size // 2),)), (".absmax", "float32", (-(-size // 64),))]
    if name in ROW_FORMATS:
        return [("", ROW_FORMATS[name], shape), (".scale", "float32", shape[:1])]
    if name == "int8-channels":
        return [("", "int8", shape), (".scale", "float32", shape[1:])]
    return [("", name, shape), (".scale", "float32", (1,)), (".zero_point", "int32", (1,))]


def _encode(request: Request, tensor: str, x: Array) -> list[Array]:
    name, run = request.format, request.encoders
    if name in GGUF_FORMATS or name == "nf4":
        return run(f"quantize_{name}", x)
    if name in ROW_FORMATS:
        return run("quantize_rows", x, dtype=ROW_FORMATS[name])
    if name == "int8-channels":
        scales = _symmetric_scale(tensor, x, 127, axis=0)
        return [*run("quantize_per_channel", x, scales, axis=1), scales]
    top = TENSOR_FORMATS[name]
    scale, zero = _symmetric_scale(tensor, x, top), top + 1 if name.startswith("uint") else 0
    return [*run("quantize", x, scale.item(), zero, dtype=name), scale, np.array([zero], np.int32)]


def _symmetric_scale(name: str, matrix: Array, top: float, axis: int | None = None) -> Array:
    with np.errstate(invalid="ignore"):
        largest = np.maximum(matrix.max(axis), -matrix.min(axis)).astype(np.float32).reshape(-1)
    if not np.isfinite(largest).all():
        raise not_finite(name, matrix)
    scale: Array = np.maximum(largest / np.float32(top), np.finfo(np.float32).tiny)
    return scale


def _decode(quant: Any, name: str, parts: Sequence[Array], first: int, shape: Any) -> Any:
    """Decode `shape[0]` rows from `first`, which is a multiple of 64."""
    rows = slice(first, first + shape[0])
    if name in GGUF_FORMATS:
        return getattr(quant, f"dequantize_{name}")(parts[0][rows])
    if name == "nf4":
        start, stop = rows.start * shape[1], rows.stop * shape[1]
        packed, absmax = (
            parts[0][start // 2 : -(-stop // 2)],
            parts[1][start // 64 : -(-stop // 64)],
        )
        return quant.dequantize_nf4(packed, absmax, list(shape))
    if name in ROW_FORMATS:
        return quant.dequantize_rows(parts[0][rows], parts[1][rows])
    if name == "int8-channels":
        return quant.dequantize_per_channel(parts[0][rows], parts[1], axis=1)
    return quant.dequantize(parts[0][rows], parts[1].item(), parts[2].item())


@dataclasses.dataclass
class _Error:
    request: Request
    squares: float = 0
    squared_error: float = 0

    def add(self, name: str, matrix: Array, parts: Sequence[Array]) -> None:
        quant, count = self.request.encoders.library, 64 * max(1, 1024 // matrix.shape[1])
        for first in range(0, len(matrix), count):  # in pieces that stay in the cache
            exact = matrix[first : first + count].astype(np.float64)
            with np.errstate(invalid="ignore"):
                error = exact - _decode(quant, self.request.format, parts, first, exact.shape)
            self.squares += float(np.einsum("ij,ij", exact, exact))
            self.squared_error += float(np.einsum("ij,ij", error, error))
        if not math.isfinite(self.squared_error):
            raise not_finite(name, matrix)

    def relative(self) -> float:
        return math.sqrt(self.squared_error / self.squares) if self.squares else 0
