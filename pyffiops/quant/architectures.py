"""What transformers knows of a model: its class, its layers, and their names in a checkpoint."""

import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import torch
import transformers
from transformers.conversion_mapping import get_model_conversion_mapping
from transformers.core_model_loading import WeightConverter, WeightRenaming, rename_source_key

from pyffiops.quant.files import safetensors_format
from pyffiops.quant.files.tensors import CheckpointError, Tensor


def read_config(folder: Path, **options: Any) -> Any:
    try:
        return transformers.AutoConfig.from_pretrained(folder, trust_remote_code=False, **options)
    except Exception as error:  # its checks of each setting raise the Hub client's own classes
        reason = " ".join(str(error).strip().partition("\n\n")[0].split())
        raise CheckpointError(
            f"transformers cannot read the model in {folder}: {reason}"
        ) from error


def skeleton(config: Any) -> Any:
    """Return the model without its weights."""
    named: list[Any] = [getattr(transformers, name, None) for name in config.architectures or ()]
    known: list[Any] = [
        mapping[type(config)]
        for mapping in (transformers.MODEL_FOR_CAUSAL_LM_MAPPING, transformers.MODEL_MAPPING)
        if type(config) in mapping
    ]
    for kind in filter(None, [*named, *known]):
        try:
            with torch.device("meta"):
                return kind(config)
        except Exception as error:
            raise CheckpointError(
                "transformers cannot build the model that config.json describes: "
                f"{type(error).__name__}: {error}"
            ) from error
    raise CheckpointError(f"transformers has no model of the type {config.model_type}")


def extra_tensors(config: Any, folder: Path) -> list[Tensor]:
    """Return those of the files that a few architectures read beside their usual weights."""
    paths = [folder / name for name in getattr(type(config), "extra_files", ())]
    return [tensor for path in paths if path.is_file() for tensor in safetensors_format.read(path)]


class Names:
    """How transformers renames a checkpoint's tensors as it loads them into a model."""

    def __init__(self, model: Any) -> None:
        transforms = get_model_conversion_mapping(model)
        self.model, self.state = model, model.state_dict()
        self.renamings = [each for each in transforms if isinstance(each, WeightRenaming)]
        self.converters = [each for each in transforms if isinstance(each, WeightConverter)]

    def rename(self, name: str) -> tuple[str, str | None]:
        """Return the model's key, and the pattern of the converter that rearranges it, if any."""
        prefix = self.model.base_model_prefix
        key, pattern = rename_source_key(name, self.renamings, self.converters, prefix, self.state)
        if key not in self.state and name in self.state:
            return name, None
        return key, pattern

    def missing(self, names: Iterable[str]) -> list[str]:
        """Return the keys that transformers would have to fill with random values."""
        found = set()
        for key, pattern in map(self.rename, names):
            found.add(key)
            for converter in self.converters if pattern else ():
                if pattern in converter.source_patterns:
                    targets = converter.target_patterns
                    found |= {key.replace(targets[0], target) for target in targets}
        ties = self.model.all_tied_weights_keys
        found |= {source for target, source in ties.items() if target in found}
        found |= {target for target, source in ties.items() if source in found}
        optional = self.model._keys_to_ignore_on_load_missing or ()
        absent = [key for key in self.state if key not in found]
        return [key for key in absent if not any(re.search(each, key) for each in optional)]


def modules_of(model: Any, names: Iterable[str]) -> dict[str, str]:
    """Map each tensor that is a module's whole `weight`, as it stands, to that module's name."""
    known, found = Names(model), {}
    for name in names:
        key, converter = known.rename(name)
        if converter is None and key in known.state and key.endswith(".weight"):
            found[name] = key.removesuffix(".weight")
    return found
