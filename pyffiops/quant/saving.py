"""Makes transformers refuse to save a model that has packed layers, which nothing could load.

transformers asks only the outermost model whether it is quantized, and has written config.json
before it looks at any layer. A layer does not know which models hold it, so the check has to be
wrapped around transformers' own methods.
"""

import functools
import sys
from collections.abc import Callable
from typing import Any

from torch import nn

METHOD = "pyffiops"
"""The `quant_method` in the configuration of a model from `from_pretrained`."""


def guard(packed: type[nn.Module]) -> None:
    """Guard transformers' models now, or when the first is built, without importing it."""
    guarded = False

    def try_to_guard(*_: Any) -> None:
        nonlocal guarded
        base = getattr(sys.modules.get("transformers.modeling_utils"), "PreTrainedModel", None)
        if base is not None and not guarded:
            guarded = True
            base.save_pretrained = _refusing(base.save_pretrained, packed)
            base.push_to_hub = _refusing(base.push_to_hub, packed)

    try_to_guard()
    if not guarded:
        nn.modules.module.register_module_module_registration_hook(try_to_guard)


def is_ours(config: Any) -> bool:
    settings = getattr(config, "quantization_config", None)
    return getattr(settings, "quant_method", None) == METHOD


def _refusing(save: Callable[..., Any], packed: type[nn.Module]) -> Callable[..., Any]:
    @functools.wraps(save)
    def checked(model: Any, *args: Any, **kwargs: Any) -> Any:
        saves_only_adapters = getattr(model, "_hf_peft_config_loaded", False)
        if not saves_only_adapters and (
            is_ours(model.config) or any(isinstance(layer, packed) for layer in model.modules())
        ):
            raise ValueError(
                f"this {type(model).__name__} is quantized by pyffiops, and is not serializable as "
                "a folder. To save it in floats, first call quant.dequantize_ on the whole model. "
                "For a quantized folder, run `pyffiops quantize` on one in floats."
            )
        return save(model, *args, **kwargs)

    return checked
