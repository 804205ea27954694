"""Loads a quantized model into transformers, with its weights still packed."""

import copy
import os
from pathlib import Path
from typing import Any

import transformers
from transformers.utils.import_utils import is_peft_available
from transformers.utils.peft_utils import find_adapter_config_file

from pyffiops.quant import architectures
from pyffiops.quant.files.checkpoints import HUB_OPTIONS, open_checkpoint
from pyffiops.quant.files.tensors import CheckpointError, read_json
from pyffiops.quant.formats import GGUF_ENCODED
from pyffiops.quant.layers import check_format
from pyffiops.quant.pretrained import folders, gguf_models
from pyffiops.quant.pretrained.quantizer import PackedConfig, PackedQuantizer

__all__ = [
    "PackedConfig",
    "PackedQuantizer",
    "from_pretrained",
]  # pickles look for the classes here

_WEIGHT_OPTIONS = ("variant", "gguf_file", "use_safetensors")
_SHARDING_OPTIONS = ("distributed_config", "tp_plan", "tp_size", "device_mesh")


def from_pretrained(
    source: str | os.PathLike[str], *, activations: str | None = None, **options: Any
) -> Any:
    """Return the transformers model in a folder, on the Hub or in a .gguf file.

    It may be bitsandbytes' NF4, compressed-tensors' FP8 or GGUF. `options`, such as `dtype`,
    `device_map`, `revision` and `use_cache`, mean what they do to transformers.
    """
    check_format("q8_0", activations, GGUF_ENCODED)
    for name in _SHARDING_OPTIONS:
        if options.get(name) is not None:
            raise ValueError(f"{name} is not supported: packed layers cannot be sharded")
    source = os.path.expanduser(source)
    hub = {name: options.pop(name) for name in HUB_OPTIONS if name in options}
    adapter_hub = {name: value for name, value in hub.items() if name not in _WEIGHT_OPTIONS}
    adapter_hub |= options.pop("adapter_kwargs", None) or {}
    adapter_name = options.pop("adapter_name", None)
    wants_report = options.pop("output_loading_info", False)

    adapter = _find_adapter(source, adapter_hub)
    base = _base_of(source, adapter, hub) if adapter else source
    model, report = _load(base, hub, activations, options)
    if adapter:
        loaded = model.load_adapter(source, adapter_name, adapter_kwargs=adapter_hub)
        _check_complete(f"the adapter in {source}", getattr(loaded, "missing_keys", ()))
    return (model, report) if wants_report else model


def _find_adapter(source: str, hub: dict[str, Any]) -> Path | None:
    """Return the adapter_config.json that transformers would apply."""
    if os.path.isdir(source):
        path = Path(source, hub.get("subfolder") or "", "adapter_config.json")
        found = str(path) if path.is_file() else None
    elif os.path.exists(source):
        return None
    else:
        try:
            found = find_adapter_config_file(source, **hub)
        except (OSError, ValueError):
            return None  # opening the weights fails too, and says why
    if found and not is_peft_available():
        raise CheckpointError(f"{source} has an adapter, which needs `pip install peft`")
    return Path(found) if found else None


def _base_of(source: str, adapter: Path, hub: dict[str, Any]) -> str:
    """As in transformers, a model in the same local folder wins over the one that is named."""
    if (
        os.path.isdir(source)
        and (adapter.parent / (hub.get("gguf_file") or "config.json")).exists()
    ):
        return source
    base = read_json(adapter).get("base_model_name_or_path")
    if not base or not isinstance(base, str):
        raise CheckpointError(f"{adapter} does not name the model that it adapts")
    return base


def _load(
    source: str, hub: dict[str, Any], activations: str | None, options: dict[str, Any]
) -> tuple[Any, Any]:
    checkpoint = open_checkpoint(source, **hub)
    read = folders.read if checkpoint.metadata is None else gguf_models.read
    contents = read(checkpoint)
    if activations:
        suitable = [each for each in contents.layers.values() if each["format"] in GGUF_ENCODED]
        if not suitable:
            raise ValueError(f"int8 activations need GGUF weights, and {source} has none that suit")
        for layer in suitable:
            layer["activations"] = activations

    config, rest = _configure(contents.skeleton.config, options)
    config.quantization_config = PackedConfig(contents.layers).to_dict()
    model, report = type(contents.skeleton).from_pretrained(
        None, config=config, state_dict=contents.state, output_loading_info=True, **rest
    )
    _check_complete(source, report["missing_keys"])
    model.name_or_path = model.config.name_or_path = checkpoint.source
    if checkpoint.metadata is None and model.can_generate() and not rest.get("generation_config"):
        model.generation_config = _read_generation(checkpoint.folder())
        for name in options.keys() - rest.keys():
            if hasattr(model.generation_config, name):
                setattr(model.generation_config, name, options[name])
    return model, report


def _configure(stored: Any, options: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
    """Return the configuration with the options that it knows applied, and the other options."""
    options = dict(options)
    given = options.pop("config", None)
    if isinstance(given, transformers.PreTrainedConfig):
        return copy.deepcopy(given), options
    stored = architectures.read_config(given) if given else stored
    # A configuration has attributes of these names too, but they are meant for the loader.
    names = [name for name in ("dtype", "torch_dtype", "quantization_config") if name in options]
    for_loader = {name: options.pop(name) for name in names}
    config, rest = type(stored).from_dict(stored.to_dict(), return_unused_kwargs=True, **options)
    return config, rest | for_loader


def _read_generation(folder: Path) -> Any:
    read = transformers.GenerationConfig.from_pretrained
    if (folder / "generation_config.json").is_file():
        return read(folder)
    return read(folder, "config.json", _from_model_config=True)  # where older models keep it


def _check_complete(source: str, missing: Any) -> None:
    if missing:
        raise CheckpointError(f"{source} lacks {len(missing)} tensors, such as {min(missing)}")
