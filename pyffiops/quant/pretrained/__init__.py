"""Loads a quantized model into transformers, with its weights still packed."""

import copy
import os
from pathlib import Path
from typing import Any

import transformers

from pyffiops.quant import architectures
from pyffiops.quant.files.checkpoints import HUB_OPTIONS, open_checkpoint
from pyffiops.quant.files.tensors import CheckpointError
from pyffiops.quant.formats import GGUF_ENCODED
from pyffiops.quant.layers import check_format
from pyffiops.quant.pretrained import adapters, folders, gguf_models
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
    """Load a quantized transformers model, and keep its weights quantized in memory.

    Args:
        source: A folder, a name on the Hub or a `.gguf` file. It may hold bitsandbytes' NF4,
            compressed-tensors' FP8 or GGUF.
        activations: `"int8"` quantizes each layer's input too, for GGUF formats.
        **options: As in transformers, such as `dtype`, `device_map`, `revision` and `use_cache`.

    Raises:
        CheckpointError: The source is in another layout, or lacks a tensor.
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

    adapter = adapters.find(source, adapter_hub)
    base = adapters.base_of(source, adapter, hub) if adapter else source
    model, report = _load(base, hub, activations, options, adapter)
    missing = report["missing_keys"]
    if adapter:
        adapters.apply(model, source, adapter_name, adapter_hub)
        missing = adapters.not_replaced(model, missing)
    if missing:
        raise CheckpointError(f"{base} lacks {len(missing)} tensors, such as {min(missing)}")
    return (model, report) if wants_report else model


def _load(
    source: str,
    hub: dict[str, Any],
    activations: str | None,
    options: dict[str, Any],
    adapter: Path | None,
) -> tuple[Any, Any]:
    checkpoint = open_checkpoint(source, **hub)
    is_folder = checkpoint.metadata is None
    contents = folders.read(checkpoint, adapter) if is_folder else gguf_models.read(checkpoint)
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
    model.name_or_path = model.config.name_or_path = checkpoint.source
    if is_folder and model.can_generate() and not rest.get("generation_config"):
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
