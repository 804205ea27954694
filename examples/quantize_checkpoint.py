"""Quantize the matrices of a checkpoint with libquant, on the GPU if there is one.

GGUF formats are written as a .gguf file, and the others as a .safetensors file.
"""

import argparse
import dataclasses
import math
import signal
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from checkpoint_files import (
    Array,
    Checkpoint,
    CheckpointError,
    GgufFile,
    SafetensorsFile,
    open_checkpoint,
    whole_or_not_at_all,
)
from tqdm import tqdm

import pyffiops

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
FORMATS = [*GGUF_FORMATS, "nf4", *TENSOR_FORMATS, "int8-channels", "int8-rows", "float8-rows"]

Encoded = tuple[dict[str, Any], Callable[[], Any]]
"""The arrays to store, by the suffix of their names, and a function that decodes them."""


def encode(quant: Any, name: str, matrix: Array, place: Callable[[Array], Any]) -> Encoded:
    """Run a format's encoder. `place` puts an array on the device that is to do the work."""
    x = place(matrix)
    if name in GGUF_FORMATS:
        blocks = getattr(quant, f"quantize_{name}")(x)
        return {"": blocks}, lambda: getattr(quant, f"dequantize_{name}")(blocks)
    if name == "nf4":
        packed, absmax = quant.quantize_nf4(x)
        shape = list(matrix.shape)
        return {"": packed, ".absmax": absmax}, lambda: quant.dequantize_nf4(packed, absmax, shape)
    if name.endswith("-rows"):
        q, scales = quant.quantize_rows(x, dtype="int8" if name == "int8-rows" else "float8_e4m3fn")
        return {"": q, ".scale": scales}, lambda: quant.dequantize_rows(q, scales)
    if name == "int8-channels":
        scales = place(symmetric_scale(matrix, 127, axis=0))
        q = quant.quantize_per_channel(x, scales, axis=1)
        return {"": q, ".scale": scales}, lambda: quant.dequantize_per_channel(q, scales, axis=1)
    top = TENSOR_FORMATS[name]
    zero = top + 1 if name.startswith("uint") else 0
    scale = symmetric_scale(matrix, top)
    q = quant.quantize(x, scale.item(), zero, dtype=name)
    parts = {"": q, ".scale": scale, ".zero_point": np.array([zero], np.int32)}
    return parts, lambda: quant.dequantize(q, scale.item(), zero)


def symmetric_scale(matrix: Array, top: float, axis: int | None = None) -> Array:
    largest = np.maximum(matrix.max(axis), -matrix.min(axis)).astype(np.float32).reshape(-1)
    scale: Array = np.maximum(largest / np.float32(top), np.finfo(np.float32).tiny)
    return scale


def on_host(array: Any) -> Array:
    return array if isinstance(array, np.ndarray) else array.numpy()


@dataclasses.dataclass
class Totals:
    matrices: int = 0
    weights: int = 0
    bytes_read: int = 0
    bytes_encoded: int = 0
    seconds: float = 0
    squares: float = 0
    squared_error: float = 0

    def add_error(self, name: str, matrix: Array, decoded: Array) -> None:
        for start in range(0, matrix.size, 2**16):  # in pieces that stay in the cache
            exact = matrix.reshape(-1)[start : start + 2**16].astype(np.float64)
            error = exact - decoded.reshape(-1)[start : start + 2**16]
            self.squares += float(np.einsum("i,i", exact, exact))
            self.squared_error += float(np.einsum("i,i", error, error))
        if not math.isfinite(self.squared_error):
            raise CheckpointError(f"{name} has values too large for this format")


def is_quantizable(array: Array, format_name: str) -> bool:
    if array.ndim != 2 or array.size == 0:
        return False
    whole_blocks = format_name not in GGUF_FORMATS or array.shape[1] % 32 == 0
    return whole_blocks and array.dtype.name in ("float32", "float16", "bfloat16")


def quantize_checkpoint(
    quant: Any, checkpoint: Checkpoint, format_name: str, on_gpu: bool, output: Path
) -> Totals:
    place: Callable[[Array], Any] = pyffiops.to_device if on_gpu else np.asarray
    encode(quant, format_name, np.ones((1, 32), np.float32), place)  # starts the GPU, untimed
    totals, size = Totals(), sum(tensor.size for tensor in checkpoint.tensors)
    with (
        whole_or_not_at_all(output) as path,
        tqdm(total=size, desc=format_name, unit=" weights", unit_scale=True) as progress,
    ):
        kind = GgufFile if format_name in GGUF_FORMATS else SafetensorsFile
        file = kind(path, checkpoint.name, format_name)
        for tensor in checkpoint.tensors:
            array = tensor.load()
            totals.bytes_read += array.nbytes
            if is_quantizable(array, format_name):
                if not np.isfinite(array).all():
                    raise CheckpointError(f"{tensor.name} holds NaN or infinity")
                start = time.perf_counter()
                parts, decode = encode(quant, format_name, array, place)
                parts = {suffix: on_host(part) for suffix, part in parts.items()}
                totals.seconds += time.perf_counter() - start
                totals.matrices += 1
                totals.weights += array.size
                totals.bytes_encoded += sum(part.nbytes for part in parts.values())
                totals.add_error(tensor.name, array, on_host(decode()))
                file.add_quantized(tensor.name, array.shape, parts)
            else:
                file.add_plain(tensor.name, array)
            progress.update(tensor.size)
        if not totals.matrices:
            raise CheckpointError(f"{checkpoint.name} has no matrix that {format_name} can hold")
        file.write()
    return totals


def summary(totals: Totals, tensors: int, on_gpu: bool, output: Path) -> str:
    error = math.sqrt(totals.squared_error / totals.squares) if totals.squares else 0
    where = "the GPU, with the copies there and back" if on_gpu else "the CPU"
    return (
        f"Wrote {output}: {totals.matrices} matrices quantized, "
        f"{tensors - totals.matrices} other tensors kept\n"
        f"size   {totals.bytes_read / 1e6:,.1f} MB -> {output.stat().st_size / 1e6:,.1f} MB "
        f"({8 * totals.bytes_encoded / totals.weights:.2f} bits a weight)\n"
        f"error  {error:.3%} (root mean square, relative to the weights')\n"
        f"speed  {totals.weights / totals.seconds / 1e6:,.0f} million weights a second on {where}"
    )


def can_use_gpu(quant: Any, device: str) -> bool:
    if device == "cpu":
        return False
    reason = "there is no usable GPU"
    if pyffiops.cuda_available():
        try:
            quant.quantize_q8_0(pyffiops.to_device(np.ones(32, np.float32)))
            return True
        except (TypeError, RuntimeError) as error:  # libquant was built without this GPU's code
            reason = str(error)
            print(f"Not using the GPU: {reason}", file=sys.stderr)
    if device == "cuda":
        raise CheckpointError(f"--device cuda: {reason}")
    return False


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "source",
        nargs="?",
        default="distilbert/distilgpt2",
        help="a .safetensors file or folder, or a Hugging Face model (default: %(default)s)",
    )
    parser.add_argument("--format", choices=FORMATS, default="q8_0", help="default: %(default)s")
    parser.add_argument("-o", "--output", type=Path, help="default: NAME-FORMAT in this folder")
    parser.add_argument("--device", choices=["auto", "cpu", "cuda"], default="auto")
    options = parser.parse_args()
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(143))  # so that a partial file is removed
    try:
        quant = pyffiops.register("libquant.so")
        on_gpu = can_use_gpu(quant, options.device)
        checkpoint = open_checkpoint(options.source)
        suffix = "gguf" if options.format in GGUF_FORMATS else "safetensors"
        output = options.output or Path(f"{checkpoint.name}-{options.format}.{suffix}")
        if output.exists() and any(output.samefile(file) for file in checkpoint.files):
            raise CheckpointError(f"{output} is part of the source; choose another --output")
        totals = quantize_checkpoint(quant, checkpoint, options.format, on_gpu, output)
    except (CheckpointError, OSError, pyffiops.Error) as error:
        sys.exit(f"error: {error}")
    except KeyboardInterrupt:
        sys.exit(130)
    print(summary(totals, len(checkpoint.tensors), on_gpu, output))


if __name__ == "__main__":
    main()
