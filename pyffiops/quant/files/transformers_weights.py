"""Asks transformers which files hold a model's weights, and reads its pickled ones."""

import dataclasses
from pathlib import Path
from typing import Any

import numpy as np
import torch
from transformers import modeling_utils

from pyffiops.quant.files import safetensors_format
from pyffiops.quant.files.tensors import Array, CheckpointError, Tensor, dtype, read_json


def choose(source: str, config: Path, options: dict[str, Any]) -> list[Path]:
    """Return the files that `from_pretrained(source, **options)` reads, downloaded if need be."""
    downloading = {key: value for key, value in options.items() if value is not None}
    named = read_json(config).get("transformers_weights")
    try:
        files, _ = modeling_utils._get_resolved_checkpoint_files(
            pretrained_model_name_or_path=source,
            variant=downloading.pop("variant", None),
            gguf_file=None,
            use_safetensors=downloading.pop("use_safetensors", None),
            user_agent=None,
            is_remote_code=True,  # or it would ask the Hub to open a pull request for .bin weights
            transformers_explicit_filename=named,
            download_kwargs=downloading,  # type: ignore[arg-type]
        )
    except OSError as error:
        raise CheckpointError(f"transformers finds no weights in {source}: {error}") from error
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        raise CheckpointError(
            f"transformers cannot read the index of the weights in {source}: "
            f"{type(error).__name__}: {error}"
        ) from error
    if not files:
        raise CheckpointError(f"the index of the weights in {source} names no file")
    return [Path(file) for file in files]


def as_torch(array: Array) -> torch.Tensor:
    """`torch.from_numpy`, for bfloat16 and float8 too."""
    if not array.size:
        return torch.empty(array.shape, dtype=getattr(torch, array.dtype.name))
    raw = torch.from_numpy(np.ascontiguousarray(array).reshape(-1).view(np.uint8))
    return raw.view(getattr(torch, array.dtype.name)).reshape(array.shape)


@dataclasses.dataclass(frozen=True)
class _Unpickled(Tensor):
    values: torch.Tensor = dataclasses.field(compare=False)

    def read(self) -> Array:
        copy = self.values.detach().clone(memory_format=torch.contiguous_format)
        if not self.size:
            copy = torch.empty(0, dtype=torch.uint8)
        return copy.reshape(-1).view(torch.uint8).numpy().view(dtype(self.kind)).reshape(self.shape)


def read(path: Path) -> list[Tensor]:
    if path.suffix == ".safetensors":
        return safetensors_format.read(path)
    try:
        state = dict(modeling_utils.load_state_dict(str(path), weights_only=True))
    except Exception as error:  # unpickling raises many kinds
        reason = str(error).strip().partition("\n")[0] or type(error).__name__
        raise CheckpointError(f"{path} is not a readable file of tensors: {reason}") from error
    tensors: list[Tensor] = []
    for name, values in state.items():
        kind = str(getattr(values, "dtype", "")).removeprefix("torch.")
        if kind not in safetensors_format.KINDS.values() or values.layout != torch.strided:
            raise CheckpointError(f"{name} in {path} is not a plain tensor")
        tensors.append(_Unpickled(name, kind, tuple(values.shape), path, 0, values))
    return tensors
