"""Finds the files that a path or a Hugging Face name stands for, and lists their tensors."""

import dataclasses
import os
import re
from pathlib import Path
from typing import Any

from pyffiops.quant.files import gguf_format, hub, safetensors_format
from pyffiops.quant.files.tensors import CheckpointError, Tensor, read_json

HUB_OPTIONS = (
    *hub.CLIENT_OPTIONS,
    *("subfolder", "variant", "gguf_file", "use_safetensors", "proxies"),
)
"""The options of transformers' `from_pretrained` that choose files."""

ADAPTER_CONFIG = "adapter_config.json"
_SHARD = re.compile(r"(.*)-\d{5}-of-(\d{5})(\..+)")


@dataclasses.dataclass(frozen=True)
class Checkpoint:
    source: str
    name: str
    files: list[Path]
    tensors: list[Tensor]
    metadata: gguf_format.Metadata | None = None
    """None unless the files are GGUF."""
    home: Path | None = None
    """The folder that is the source, unless the source is only `files`."""
    repository: hub.Repository | None = None

    def __post_init__(self) -> None:
        seen: dict[str, Tensor] = {}
        for tensor in self.tensors:
            if (first := seen.setdefault(tensor.name, tensor)) is not tensor:
                raise CheckpointError(f"{tensor.name} is in both {first.path} and {tensor.path}")

    def folder(self) -> Path:
        """Return the folder that holds the model's config.json, and any adapter."""
        return self.home or self.files[0].parent


@dataclasses.dataclass(frozen=True)
class _Place:
    """Where a source is: in a local file or folder, or in a repository."""

    source: str
    name: str
    path: Path
    repository: hub.Repository | None = None

    def find(self, file: str) -> Path | None:
        if self.repository:
            return self.repository.find(file)
        return self.path / file if (self.path / file).exists() else None

    def get(self, file: str) -> Path:
        if self.repository:
            return self.repository.download(file)
        if not (self.path / file).is_file():
            raise CheckpointError(f"{self.path / file} is missing")
        return self.path / file


def is_gguf(source: str) -> bool:
    path = Path(source).expanduser()
    return path.is_file() and (path.suffix == ".gguf" or gguf_format.is_gguf(path))


def open_checkpoint(source: str | os.PathLike[str], **options: Any) -> Checkpoint:
    """Open a GGUF model, or the weights that transformers would. `options` are `HUB_OPTIONS`."""
    place = _locate(os.fspath(source), options)
    if options.get("gguf_file") or is_gguf(place.source):
        return _open_gguf(place, options.get("gguf_file"))
    file = place.path if place.path.is_file() else None
    if file:
        place = dataclasses.replace(place, path=file.parent)
    config = _config(place)
    from pyffiops.quant.files import transformers_weights  # which imports torch

    if repository := place.repository:
        options |= repository.options
        files = transformers_weights.choose(repository.name, config, options)
        repository.find("generation_config.json")
        if repository.find(ADAPTER_CONFIG) and not repository.find("adapter_model.safetensors"):
            repository.find("adapter_model.bin")
    else:
        files = transformers_weights.choose(str(place.path), config, options | {"subfolder": ""})
    if file and file not in files:
        raise CheckpointError(
            f"{file} is not among the weights that transformers reads in its folder, such as "
            f"{files[0].name}. Name the folder, and the variant if this is one."
        )
    tensors = [tensor for each in files for tensor in transformers_weights.read(each)]
    return Checkpoint(place.source, place.name, files, tensors, None, config.parent, repository)


def open_tensors(source: str, **options: Any) -> Checkpoint:
    """Open files of tensors, which need not be a model. This needs no torch."""
    place = _locate(source, options)
    if options.get("gguf_file") or is_gguf(source):
        return _open_gguf(place, options.get("gguf_file"))
    if place.path.is_file():
        files, home = [place.path], None
    else:
        files = _safetensors_in(place, options.get("variant"))
        home = files[0].parent if place.repository else place.path
    tensors = [tensor for file in files for tensor in safetensors_format.read(file)]
    return Checkpoint(source, place.name, files, tensors, None, home, place.repository)


def _locate(source: str, options: dict[str, Any]) -> _Place:
    if unknown := options.keys() - HUB_OPTIONS:
        raise TypeError(f"unknown option {min(unknown)!r}")
    if not source:
        raise CheckpointError("the source's name is empty")
    path, subfolder = Path(source).expanduser(), options.get("subfolder") or ""
    if path.is_dir():
        if not (path / subfolder).is_dir():
            raise CheckpointError(f"{source} has no subfolder {subfolder}")
        return _Place(source, path.resolve().name, path / subfolder)
    if path.is_file():
        if needless := [key for key in ("subfolder", "variant", "gguf_file") if options.get(key)]:
            raise CheckpointError(f"{needless[0]} chooses within a folder, but {source} is a file")
        return _Place(source, path.stem, path)
    if path.exists():
        raise CheckpointError(f"{source} is not an ordinary file or folder")
    if path.suffix in (".safetensors", ".gguf") or source.startswith(("/", ".", "~")):
        raise CheckpointError(f"{source} does not exist")
    client = {key: options[key] for key in hub.CLIENT_OPTIONS if options.get(key) is not None}
    return _Place(source, path.name, path, hub.Repository(source, subfolder, client))


def _config(place: _Place) -> Path:
    if config := place.find("config.json"):
        return config
    if adapter := place.find(ADAPTER_CONFIG):
        base = read_json(adapter).get("base_model_name_or_path")
        raise CheckpointError(
            f"{place.source} is only an adapter, for {base}. Quantize that model and load the "
            "adapter onto it, or merge the two first."
        )
    if place.repository:
        return place.get("config.json")  # for the client's account of what is wrong
    raise CheckpointError(f"{place.path} has no config.json, so it is not a transformers model")


def _open_gguf(place: _Place, file: str | None) -> Checkpoint:
    if not file:
        place, file = dataclasses.replace(place, path=place.path.parent), place.path.name
    files = _all_shards(place, file)
    parts = [gguf_format.read(each) for each in files]
    metadata, tensors = parts[0][0], [tensor for _, some in parts for tensor in some]
    if gguf_format.value(metadata, "split.tensors.count", len(tensors)) != len(tensors):
        raise CheckpointError(
            f"{files[0]} is part of a split model, whose other parts cannot be found. "
            "They must be named as NAME-00001-of-00002.gguf is."
        )
    return Checkpoint(place.source, Path(file).stem, files, tensors, metadata)


def _safetensors_in(place: _Place, variant: str | None) -> list[Path]:
    """A model's weights come in transformers' order. Any other folder gives all that it has."""
    infix = f".{variant}" if variant else ""
    single, index_name = f"model{infix}.safetensors", f"model.safetensors.index{infix}.json"
    is_model = bool(
        place.repository or variant or any(map(place.find, ("config.json", index_name)))
    )
    if is_model and (file := place.find(single)):
        return [file]
    if index := place.find(index_name):
        return [place.get(name) for name in _indexed(index)]
    if place.repository or variant:
        return [place.get(single)]
    # Hidden files are those of other programs, such as macOS's ._model.safetensors.
    files = sorted(file for file in place.path.glob("[!.]*.safetensors") if not file.is_dir())
    stems = {file: Path(_SHARD.sub(r"\1\3", file.name)).stem for file in files}
    names = set(stems.values())
    # model.fp16.safetensors is a copy of model.safetensors, but model.1.safetensors is a part.
    files = [file for file in files if not _is_variant(stems[file], names)]
    if not files:
        raise CheckpointError(f"{place.path} holds no .safetensors file")
    for file in {stems[file]: file for file in files}.values():
        _all_shards(place, file.name)
    return files


def _is_variant(stem: str, stems: set[str]) -> bool:
    plain, _, variant = stem.rpartition(".")
    return plain in stems and not variant.isdigit()


def _all_shards(place: _Place, file: str) -> list[Path]:
    """Return the whole set that NAME-00001-of-00003 belongs to."""
    match = _SHARD.fullmatch(file)
    if not match or not int(match[2]):
        return [place.get(file)]
    name, count, suffix = match.groups()
    first = 0 if place.find(f"{name}-00000-of-{count}{suffix}") else 1
    return [place.get(f"{name}-{i + first:05}-of-{count}{suffix}") for i in range(int(count))]


def _indexed(index: Path) -> list[str]:
    names = read_json(index).get("weight_map")
    if not names or not isinstance(names, dict) or {*map(type, names.values())} != {str}:
        raise CheckpointError(f"{index} is not an index of shards")
    return sorted(set(names.values()))
