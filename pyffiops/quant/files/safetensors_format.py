"""The headers of .safetensors files. The library's own writer needs every tensor in memory."""

import json
from collections.abc import Sequence
from pathlib import Path

import safetensors

from pyffiops.quant.files.tensors import CheckpointError, Entry, Header, Tensor, dtype

KINDS = {
    "BOOL": "bool",
    "BF16": "bfloat16",
    "C64": "complex64",
    "F8_E4M3": "float8_e4m3fn",
    "F8_E5M2": "float8_e5m2",
    **{f"F{bits}": f"float{bits}" for bits in (16, 32, 64)},
    **{f"I{bits}": f"int{bits}" for bits in (8, 16, 32, 64)},
    **{f"U{bits}": f"uint{bits}" for bits in (8, 16, 32, 64)},
}


def _checked(path: Path) -> tuple[list[str], dict[str, str]]:
    try:
        with safetensors.safe_open(path, framework="numpy") as file:
            return file.offset_keys(), file.metadata() or {}
    except (safetensors.SafetensorError, OSError) as error:
        raise CheckpointError(f"{path} is not a readable safetensors file: {error}") from error


def metadata(path: Path) -> dict[str, str]:
    return _checked(path)[1]


def read(path: Path) -> list[Tensor]:
    names = _checked(path)[0]
    with path.open("rb") as file:
        table = json.loads(file.read(int.from_bytes(file.read(8), "little")))
        start = file.tell()
    tensors = []
    for name in names:
        code, shape, (offset, _) = (table[name][key] for key in ("dtype", "shape", "data_offsets"))
        if code not in KINDS:
            raise CheckpointError(f"{name} is already quantized, as {code}")
        tensors.append(Tensor(name, KINDS[code], tuple(shape), path, start + offset))
    return tensors


def header(entries: Sequence[Entry], metadata: dict[str, str]) -> Header:
    codes = {kind: code for code, kind in KINDS.items()}
    table: dict[str, object] = {"__metadata__": metadata}
    offsets, end = {}, 0
    # The format allows no gaps, so the widest go first to keep every tensor aligned.
    for entry in sorted(entries, key=lambda entry: -dtype(entry.kind).itemsize):
        if entry.name in table:
            raise CheckpointError(
                f"{entry.name} is both a tensor and the name for another's scales"
            )
        span = [end, end + entry.nbytes]
        table[entry.name] = {"dtype": codes[entry.kind], "shape": entry.shape, "data_offsets": span}
        offsets[entry.name], end = span
    text = json.dumps(table, separators=(",", ":")).encode()
    text += b" " * (-len(text) % 8)
    data = len(text).to_bytes(8, "little") + text
    return Header(data, {name: len(data) + at for name, at in offsets.items()}, len(data) + end)
