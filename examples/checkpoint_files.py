"""Reads and writes the checkpoints of quantize_checkpoint.py."""

import contextlib
import json
import os
import sys
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import gguf
import ml_dtypes
import numpy as np
import safetensors
import safetensors.numpy
from numpy.typing import NDArray

Array = NDArray[Any]
LAYOUT_VERSION = "1"

# GGUF has no unsigned or boolean tensors. These wider types hold every value.
WIDER_IN_GGUF = {"bool": "int8", "uint8": "int16", "uint16": "int32", "uint32": "int64"}


class CheckpointError(Exception):
    """A checkpoint cannot be read or written; the message says why."""


class Tensor(NamedTuple):
    name: str
    size: int
    load: Callable[[], Array]


class Checkpoint(NamedTuple):
    name: str
    files: list[Path]
    tensors: list[Tensor]


def open_checkpoint(source: str) -> Checkpoint:
    """Open a .safetensors file, a folder of them, or a model on the Hugging Face Hub."""
    path = Path(source)
    if path.is_dir():
        return read_headers(path.resolve().name, shards_in(path))
    if path.exists():
        return read_headers(path.stem, [path])
    if path.suffix == ".safetensors" or source.startswith(("/", ".", "~")):
        raise CheckpointError(f"{source} does not exist")
    try:
        files = download(source)
    except Exception as error:  # the Hub's client raises many kinds, its HTTP library's among them
        reason = str(error).strip().partition("\n")[0] or type(error).__name__
        print(f"Cannot download {source}: {reason}\nUsing generated weights.", file=sys.stderr)
        return Checkpoint("generated", [], generated_tensors())
    return read_headers(path.name, files)


def shard_names(index: Path) -> list[str]:
    try:
        return sorted(set(json.loads(index.read_text())["weight_map"].values()))
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise CheckpointError(f"{index} is not an index of shards: {error!r}") from error


def shards_in(folder: Path) -> list[Path]:
    index = folder / "model.safetensors.index.json"
    if index.exists():
        return [folder / name for name in shard_names(index)]
    if files := sorted(folder.glob("*.safetensors")):
        return files
    raise CheckpointError(f"{folder} holds no .safetensors file")


def download(model: str) -> list[Path]:
    from huggingface_hub import hf_hub_download
    from huggingface_hub.errors import EntryNotFoundError

    try:
        return [Path(hf_hub_download(model, "model.safetensors"))]
    except EntryNotFoundError:
        index = Path(hf_hub_download(model, "model.safetensors.index.json"))
        return [Path(hf_hub_download(model, name)) for name in shard_names(index)]


def read_headers(model: str, files: list[Path]) -> Checkpoint:
    tensors: dict[str, Tensor] = {}
    for path in files:
        try:
            file: Any = safetensors.safe_open(path, framework="numpy")
        except (safetensors.SafetensorError, OSError) as error:
            raise CheckpointError(f"{path} is not a readable safetensors file: {error}") from error
        for name in file.offset_keys():
            header = file.get_slice(name)
            if header.get_dtype().startswith(("F8", "F6", "F4")):
                raise CheckpointError(f"{name} is already quantized, as {header.get_dtype()}")
            if name in tensors:
                raise CheckpointError(f"{name} is in {path} and in another file")
            size = int(np.prod(header.get_shape()))
            tensors[name] = Tensor(name, size, partial(file.get_tensor, name))
    return Checkpoint(model, files, list(tensors.values()))


def generated_tensors() -> list[Tensor]:
    """Gaussian matrices with the shapes of a small transformer."""

    def generate(seed: int, shape: tuple[int, int]) -> Array:
        return np.random.default_rng(seed).standard_normal(shape, np.float32) * np.float32(0.02)

    shapes = [(2304, 768), (768, 768), (3072, 768), (768, 3072)] * 3
    return [
        Tensor(f"layer{i // 4}.weight{i % 4}", shape[0] * shape[1], partial(generate, i, shape))
        for i, shape in enumerate(shapes)
    ]


@contextlib.contextmanager
def whole_or_not_at_all(path: Path) -> Iterator[Path]:
    """Yield a file to write, which becomes `path` only if the block ends well."""
    if path.is_dir():
        raise CheckpointError(f"cannot write {path}: it is a folder")
    try:
        scratch = tempfile.TemporaryDirectory(prefix=".quantizing-", dir=path.parent)
    except OSError as error:
        raise CheckpointError(f"cannot write {path}: {error.strerror}") from error
    with scratch as folder:
        unfinished = Path(folder) / path.name
        yield unfinished
        with unfinished.open("rb") as file:
            os.fsync(file.fileno())
        unfinished.replace(path)


class GgufFile:
    """Tensors under their own names. It holds no architecture or tokenizer."""

    def __init__(self, path: Path, model: str, block_format: str) -> None:
        self.path = path
        self.kind = gguf.GGMLQuantizationType[block_format.upper()]
        self.writer = gguf.GGUFWriter(path, arch="checkpoint")
        self.writer.add_name(model)
        self.writer.add_quantization_version(gguf.GGML_QUANT_VERSION)

    def add_plain(self, name: str, array: Array) -> None:
        if array.dtype == ml_dtypes.bfloat16:
            self.writer.add_tensor(name, array, raw_dtype=gguf.GGMLQuantizationType.BF16)
        elif array.dtype.name in ("uint64", "complex64"):
            raise CheckpointError(f"{name} is {array.dtype}, which GGUF cannot hold")
        else:
            dtype = WIDER_IN_GGUF.get(array.dtype.name, array.dtype)
            self.writer.add_tensor(name, array.astype(dtype, copy=False))

    def add_quantized(self, name: str, shape: tuple[int, ...], parts: dict[str, Array]) -> None:
        self.writer.add_tensor(name, parts[""], raw_dtype=self.kind)

    def write(self) -> None:
        try:
            with contextlib.closing(self.writer):
                self.writer.write_header_to_file()
                self.writer.write_kv_data_to_file()
                self.writer.write_tensors_to_file()
        except OSError as error:
            raise CheckpointError(f"cannot write {self.path.name}: {error}") from error


class SafetensorsFile:
    """Each matrix's codes under its name, beside `name.scale` and the like.

    The metadata gives the format, and the shapes of the matrices that were quantized.
    """

    def __init__(self, path: Path, model: str, format_name: str) -> None:
        self.path = path
        self.metadata = {"model": model, "quantization": format_name, "version": LAYOUT_VERSION}
        self.arrays: dict[str, Array] = {}
        self.shapes: dict[str, tuple[int, ...]] = {}

    def add_plain(self, name: str, array: Array) -> None:
        if name in self.arrays:
            raise CheckpointError(f"{name} is both a tensor and the name for another's scales")
        self.arrays[name] = array

    def add_quantized(self, name: str, shape: tuple[int, ...], parts: dict[str, Array]) -> None:
        self.shapes[name] = shape
        for suffix, array in parts.items():
            self.add_plain(name + suffix, array)

    def write(self) -> None:
        metadata = self.metadata | {"shapes": json.dumps(self.shapes)}
        try:
            safetensors.numpy.save_file(self.arrays, self.path, metadata)
        except safetensors.SafetensorError as error:
            raise CheckpointError(f"cannot write {self.path.name}: {error}") from error
