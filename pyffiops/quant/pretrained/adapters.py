"""Finds a PEFT adapter, the model that it was trained on, and applies the one to the other."""

import os
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import transformers
from transformers.utils.import_utils import is_peft_available
from transformers.utils.peft_utils import find_adapter_config_file

from pyffiops.quant.files.tensors import CheckpointError, read_json

_HEADS = {
    "SEQ_CLS": "MODEL_FOR_SEQUENCE_CLASSIFICATION_MAPPING",
    "TOKEN_CLS": "MODEL_FOR_TOKEN_CLASSIFICATION_MAPPING",
    "QUESTION_ANS": "MODEL_FOR_QUESTION_ANSWERING_MAPPING",
}
"""The tasks for which PEFT saves a new head with the adapter."""
_COPY = re.compile(r"\.(modules_to_save|token_adapter)\.")
"""With `save_embedding_layers`, PEFT stores some tensors again under its wrappers' own names."""


def find(source: str, hub: dict[str, Any]) -> Path | None:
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


def base_of(source: str, adapter: Path, hub: dict[str, Any]) -> str:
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


def class_of(adapter: Path, config: Any) -> str | None:
    """Return the name of the class that the adapter was trained on, if it says."""
    settings = read_json(adapter)
    if settings.get("task_type") in _HEADS:
        classes = getattr(transformers, _HEADS[settings["task_type"]])
        name = classes[type(config)].__name__ if type(config) in classes else ""
    else:
        name = (settings.get("auto_mapping") or {}).get("base_model_class", "")
    fits = getattr(getattr(transformers, name, None), "config_class", None) is type(config)
    return name if fits else None


def apply(model: Any, source: str, name: str | None, hub: dict[str, Any]) -> None:
    report = model.load_adapter(source, name, adapter_kwargs=hub)
    missing = set(getattr(report, "missing_keys", ()))
    unused = {key for key in getattr(report, "unexpected_keys", ()) if not _COPY.search(key)}
    if any(".lora_magnitude_vector" in key for key in missing):
        missing -= _load_magnitudes(model, source, name or "default", hub)
        unused = {key for key in unused if ".lora_magnitude_vector" not in key}
    adapter = f"the adapter in {source}"
    if missing:
        raise CheckpointError(f"{adapter} lacks {len(missing)} tensors, such as {min(missing)}")
    if unused:
        raise CheckpointError(
            f"{adapter} has {len(unused)} tensors that a {type(model).__name__} has no place for, "
            f"such as {min(unused)}"
        )


def _load_magnitudes(model: Any, source: str, name: str, hub: dict[str, Any]) -> set[str]:
    """Load DoRA's vectors, whose stored names transformers does not know; return their keys."""
    from peft import load_peft_weights

    state = {
        f"{key.removeprefix('base_model.model.').removesuffix('.weight')}.{name}.weight": value
        for key, value in load_peft_weights(source, "cpu", **hub).items()
        if ".lora_magnitude_vector" in key
    }
    in_memory = {key for key, it in model.named_parameters() if not it.is_meta}
    model.load_state_dict(state, strict=False)
    return state.keys() & in_memory


def not_replaced(model: Any, keys: Iterable[str]) -> list[str]:
    """Return those of the base model's keys for which the adapter brought no copy of its own."""
    from peft.utils import ModulesToSaveWrapper

    saved = [name for name, it in model.named_modules() if isinstance(it, ModulesToSaveWrapper)]
    return [key for key in keys if not any(key.startswith(f"{name}.") for name in saved)]
